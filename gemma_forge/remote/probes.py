"""Set up a run's prober, with the probes that only another machine can make."""

import functools
from collections.abc import Mapping

from gemma_forge import text
from gemma_forge.engine.prober import HealthSettings, OutsideProbes, Prober
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.faults import Fault
from gemma_forge.remote.app_url import AppUrl
from gemma_forge.remote.host import Host
from gemma_forge.remote.ssh import SAY_READY, Account
from gemma_forge.remote.twins import TwinHost
from gemma_forge.settings import Settings

SENTENCE_TOKENS = 100  # the most that one probe's sentence may have


def prober_for(host: Host, settings: Settings, checks: Mapping[str, str] | None = None) -> Prober:
    """Return a prober that also logs in over SSH, and fetches the app's URL if one is set.

    `checks` are the site file's.
    """
    open_ports = None if host.open_ports is None else tuple(host.open_ports)
    health = HealthSettings(
        settings.health_command or "", tuple(settings.app_units), open_ports, checks or {}
    )
    outside = OutsideProbes(
        log_in=functools.partial(login_fault, host.account),
        url=AppUrl(str(settings.health_url)) if settings.health_url else None,
    )
    return Prober(host, health, outside=outside, screen=functools.partial(screened, host.account))


def prober_for_twin(twin: TwinHost) -> Prober:
    """Return a prober for a twin, with no probe from outside and none of the site's own.

    Nothing outside can reach a twin. The site's checks are workloads there, and may be uncovered.
    """
    open_ports = None if twin.open_ports is None else tuple(twin.open_ports)
    health = HealthSettings(open_ports=open_ports)
    return Prober(twin, health, screen=functools.partial(screened, twin.account))


async def login_fault(account: Account) -> Fault | None:
    """Log in and become root, and return why that fails, if it does.

    This takes a new connection, because the open one survives nearly every way of breaking logins.
    """
    try:
        async with await account.log_in() as connection:
            await account.start_as_root(connection, SAY_READY)
            if account.password_has_worked:
                await account.try_password(connection)
    except ForgeError as error:
        return Fault(error.cause)
    return None


def screened(account: Account, sentence: str) -> str:
    """Make a probe's sentence fit for the record and for a model: one short line, no secrets."""
    return text.shorten(" ".join(account.redact(sentence).split()), SENTENCE_TOKENS)
