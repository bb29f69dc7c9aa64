"""What a kind of evidence must answer. To add one, subclass `Use` and list it in `guard`."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gemma_forge.on_host.daemons.common.reader import Setting
from gemma_forge.on_host.daemons.common.readings import Readings
from gemma_forge.on_host.system.cron import CronJob
from gemma_forge.on_host.system.units import Properties
from gemma_forge.protocol.messages.in_use import RuleDemand

MOST_NAMED = 3
RECENT_DAYS = 30  # a trace in a log or on a file counts for so long
SERVICE_PROPERTIES = (
    "Id,ActiveState,WantedBy,RequiredBy,TriggeredBy,User,PAMName,PrivateUsers,WorkingDirectory,"
    "ExecStartPre,ExecStart,ExecStartPost"
)


@dataclass(frozen=True)
class UseContext:
    """What several kinds of evidence need. Each reads all else itself."""

    account: str  # the account with which gemma-forge logs in
    readings: Readings
    services: Sequence[Properties] = ()  # those that run, or that a boot, timer or socket starts
    cron_jobs: Sequence[CronJob] = ()

    def settings_of(self, program: str) -> list[Setting]:
        """Return the settings that the program's files give it now."""
        settings = self.readings.of([program])[program].settings or ()
        return [setting for setting in settings if setting.is_read]


@dataclass(frozen=True)
class Harm:
    """One way in which the host's present settings end a use, now or later."""

    where: str  # the setting that does it, which tells this harm from others of the same use
    text: str  # see `Use`
    day: int = 0  # since 1970, if it comes later. To bring that day forward is a new harm.


class Use(abc.ABC):
    """One kind of use. An instance gathers its evidence when it is made, and changes nothing.

    Each answer completes a sentence that begins with "the fix would", and names the evidence. It
    reaches Ansible's log, so it may name paths, accounts and units, but never quotes a line.
    """

    # Whether a script can meet the rule and keep the use, in a way that `harms` would see.
    has_a_way_around = False

    @abc.abstractmethod
    def __init__(self, context: UseContext) -> None: ...

    @abc.abstractmethod
    def harm_of_rule(self, rule: RuleDemand) -> str | None:
        """Say what meeting the rule would end, if anything."""

    def harm_of_script(self, script: str) -> str | None:
        """Say what the script plainly ends. A kind needs this only if a moment's harm matters."""
        return None

    @abc.abstractmethod
    def harms(self) -> Iterable[Harm]:
        """List how the host's present settings end the use. This is asked around every fix."""
