"""Reach the host that the settings name, and tell which one it is."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from gemma_forge import lab
from gemma_forge.protocol.messages.session import Identity
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.record.events import HostIdentified
from gemma_forge.remediation.target import Target
from gemma_forge.remote.host import Host
from gemma_forge.remote.probes import prober_for
from gemma_forge.scap.content.values import Value
from gemma_forge.scap.scanning.scanner import Scanner
from gemma_forge.settings import Settings
from gemma_forge.site import content_values
from gemma_forge.site.site_file import SECRET_KEY, Site


def with_target(settings: Settings, say: Callable[[str], None]) -> Settings:
    if settings.target:
        return settings
    say("FORGE_TARGET is not set, so the target is the embedded lab.")
    lab.up(say)
    return lab.fill_in(settings)


def open_host(
    settings: Settings, site: Site | None = None
) -> contextlib.AbstractAsyncContextManager[Host]:
    facts = site.facts if site else {}
    secrets = {SECRET_KEY: facts[SECRET_KEY][0]} if SECRET_KEY in facts else {}
    return Host(settings, facts.get("open_ports"), secrets)


@contextlib.asynccontextmanager
async def open_target(
    settings: Settings, warn: Callable[[str], None], site: Site
) -> AsyncIterator[Target]:
    async with open_host(settings, site) as host:
        yield Target(
            host, await scanner_for(host, settings, warn, site), prober_for(host, settings)
        )


async def scanner_for(
    host: Host, settings: Settings, warn: Callable[[str], None], site: Site
) -> Scanner:
    accounts = (await host.site_facts()).system_accounts if "allowed_accounts" in site.facts else ()

    def choose(known: Mapping[str, Value]) -> dict[str, str]:
        chosen = content_values.chosen(site, known, accounts)
        return {name: given.value for name, given in chosen.items()}

    return await Scanner.prepare(
        host, settings, warn, choose if site.facts or site.values else None
    )


def identified(
    identity: Identity, kept: Sequence[Kept], seen: datetime | None = None
) -> HostIdentified:
    """Make the event that says which machine a run is on. `seen` is a fetched scan's time."""
    seen = seen or datetime.now(UTC)
    return HostIdentified(
        host_id=identity.host_id,
        host_name=identity.host_name,
        runs_on_host=list(dict.fromkeys(change.label.run_id for change in kept)),
        cards=identity.cards,
        boot=identity.boot,
        booted=None if identity.uptime is None else seen - timedelta(seconds=identity.uptime),
        seen=seen,
    )
