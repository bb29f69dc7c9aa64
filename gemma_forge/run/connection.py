"""Reach the host that the settings name, and tell which one it is."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from gemma_forge import lab
from gemma_forge.history.events import HostIdentified
from gemma_forge.remediation.target import Target
from gemma_forge.scap.scanner import Scanner
from gemma_forge.settings import Settings
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober
from gemma_forge.target.replies import Identity, Kept


def with_target(settings: Settings, say: Callable[[str], None]) -> Settings:
    if settings.target:
        return settings
    say("FORGE_TARGET is not set, so the target is the embedded lab.")
    lab.up(say)
    return lab.fill_in(settings)


def open_host(settings: Settings) -> contextlib.AbstractAsyncContextManager[Host]:
    return Host(settings)


@contextlib.asynccontextmanager
async def open_target(settings: Settings, warn: Callable[[str], None]) -> AsyncIterator[Target]:
    async with open_host(settings) as host:
        yield Target(host, await Scanner.prepare(host, settings, warn), Prober(host, settings))


def identified(identity: Identity, kept: Sequence[Kept]) -> HostIdentified:
    runs = list(dict.fromkeys(change.label.run_id for change in kept))
    return HostIdentified(host_id=identity.host_id, host_name=identity.host_name, runs_on_host=runs)
