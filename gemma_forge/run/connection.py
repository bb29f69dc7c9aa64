"""Connect to the host that the settings name. Every command that reaches a host begins here."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gemma_forge import lab
from gemma_forge.engine.prober import Prober
from gemma_forge.protocol.messages.inspection import ReadSiteFacts
from gemma_forge.protocol.messages.session import Identity
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.record.events import HostIdentified
from gemma_forge.remediation.target import Target
from gemma_forge.remote.host import Host
from gemma_forge.remote.probes import prober_for
from gemma_forge.scap.content.values import Value
from gemma_forge.scap.scanning import scan_setup
from gemma_forge.scap.scanning.scanner import Scanner
from gemma_forge.settings import Settings
from gemma_forge.site import content_values
from gemma_forge.site.site_file import Site


@dataclass(frozen=True)
class Connection:
    """An open connection to the target, with what is needed to scan and probe it."""

    host: Host
    settings: Settings  # with the embedded lab's, if the user named no target
    site: Site

    def prober(self) -> Prober:
        return prober_for(self.host, self.settings, self.site.checks)

    async def target(self, warn: Callable[[str], None]) -> Target:
        """Set the scanner up, which refuses wrong content, and return it with a prober."""
        scanner = await scanner_for(self.host, self.settings, warn, self.site)
        return Target(self.host, scanner, self.prober())


@contextlib.asynccontextmanager
async def connect(
    settings: Settings, say: Callable[[str], None], site: Site | None = None
) -> AsyncIterator[Connection]:
    """Connect to the target. If the settings name none, boot the embedded lab and use that."""
    if not settings.target:
        say("FORGE_TARGET is not set, so the target is the embedded lab.")
        lab.up(say)
        settings = lab.fill_in(settings)
    async with open_host(settings, site) as host:
        yield Connection(host, settings, site or Site())


def open_host(
    settings: Settings, site: Site | None = None
) -> contextlib.AbstractAsyncContextManager[Host]:
    """Make the client for the host, with the site's open ports and its secrets."""
    site = site or Site()
    return Host(settings, site.facts.get("open_ports"), site.secrets)


async def scanner_for(
    host: Host, settings: Settings, warn: Callable[[str], None], site: Site
) -> Scanner:
    """Make the host's scanner, with the content's values set as the site file says."""
    accounts: Sequence[str] = ()
    if "allowed_accounts" in site.facts:
        accounts = (await host.ask(ReadSiteFacts())).system_accounts

    def choose(known: Mapping[str, Value]) -> dict[str, str]:
        chosen = content_values.chosen(site, known, accounts)
        return {name: given.value for name, given in chosen.items()}

    return await scan_setup.prepare(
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
        asset=identity.asset,
        seen=seen,
    )
