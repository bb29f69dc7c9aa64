"""The forecast as a saved plan stores it. A new field needs a new format of the plan."""

from enum import StrEnum

from pydantic import BaseModel

from gemma_forge.remediation.planning.plan import Risk
from gemma_forge.remote.diffs import FileDiff


class EditedFile(BaseModel, frozen=True):
    """A file that a change wrote on the twin. Those that a package brings or takes are left out."""

    path: str
    diff: FileDiff | None  # None past the number of diffs that a change may have
    rules: list[str]  # whose fixes wrote it, as far as that is known
    is_rehearsed: bool  # False if one of those fixes stays only if its rule passes on the host


class Effects(BaseModel, frozen=True):
    """What a change did on the twin."""

    files: list[EditedFile] = []
    installed: list[str] = []  # with the packages that they need
    removed: list[str] = []
    started: list[str] = []
    stopped: list[str] = []
    restarted: list[str] = []
    sysctls: list[str] = []
    changes_firewall: bool = False
    not_needed: list[str] = []  # rules that an earlier change had closed, so their fixes never ran
    refused: dict[str, str] = {}  # by rule, the side effect for which a run drops its fix


class ChangeForecast(BaseModel, frozen=True):
    """One change of the plan."""

    number: int
    name: str
    effects: Effects | None  # None if it did not run on a twin
    # The packages that its rules ask for, and that no twin has shown to come or go.
    to_install: list[str] = []
    to_remove: list[str] = []


class Activation(StrEnum):
    """What a kept fix still needs before it is in force."""

    REBOOT = "reboot"
    RESTART = "restart"  # of a service. A reboot does as well.
    UNKNOWN = "unknown"


class Waiting(BaseModel, frozen=True):
    """A fix that will not be in force when the run ends, or may not be."""

    rule: str
    needs: Activation
    service: str | None = None  # to restart
    reason: str
    is_seen: bool = False  # on the twin. If not, it follows from the running host and the scripts.


class HostRisk(BaseModel, frozen=True):
    """One risk, with all the fixes that have it."""

    level: Risk
    harm: str
    rules: list[str]
    evidence: list[str]  # sentences about this host, without their full stops


class Forecast(BaseModel, frozen=True):
    """What the plan will do to its host."""

    changes: list[ChangeForecast] = []
    waiting: list[Waiting] = []
    reboots_if_allowed: bool = False  # a run with --allow-reboot would end with one
    why_no_boot_guard: str | None = None  # for that reboot
    risks: list[HostRisk] = []
    broken: list[str] = []  # the workloads that the left-out fixes broke on the twin
    closed_along: list[str] = []  # rules with no script, which other rules' fixes closed there

    @property
    def refused(self) -> dict[str, str]:
        """Return by rule the side effect for which a run will drop its fix."""
        seen = (change.effects for change in self.changes if change.effects)
        return {rule_id: why for one in seen for rule_id, why in one.refused.items()}
