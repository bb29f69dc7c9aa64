"""A proposal: a fix that passed on the twin, and waits for a person.

It changes something of the site's, such as a job, a unit or an account.
"""

from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.protocol.messages.changes import SideEffect
from gemma_forge.protocol.wording import some
from gemma_forge.remote.diffs import FileDiff


@dataclass(frozen=True)
class Proposal:
    """The whole script, and what the twin has shown of it. The record stores it with its change."""

    script: str
    conflict: str  # why the usual fix cannot be used
    side_effects: tuple[SideEffect, ...]  # which a person accepts by applying it
    diffs: tuple[FileDiff, ...]
    usual_fix: str | None  # the label of the ready fix that it runs after the Worker's part
    workloads_kept: int  # the workloads that still worked after it and a reboot
    uncovered: tuple[str, ...]  # the workloads that the twin could not try

    @property
    def evidence(self) -> str:
        """Say what the twin has shown, and what it could not."""
        workloads = text.count(self.workloads_kept, "workload")
        shown = f"On a twin, after a reboot, the rule passed and {workloads} still worked."
        return f"{shown} It could not try {some(self.uncovered, 3)}." if self.uncovered else shown
