"""List a host's changes for the report, each as it stands today and not as it was first judged."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from gemma_forge.record import coverage
from gemma_forge.record.change import Change, State
from gemma_forge.record.state import HostState

TAKEN_BACK = "taken back after the reboot"
PARTLY_TAKEN_BACK = "partly taken back"


@dataclass(frozen=True)
class ChangeRow:
    """One change, and what is left of it on the host."""

    change: Change
    ending: str
    gone: Mapping[str, Sequence[str]]  # by reason, the rules whose kept fixes the host has lost


def of_host(state: HostState) -> list[ChangeRow]:
    """Return the changes of all runs, oldest first."""
    return [row_of(change, state) for change in state.changes()]


def row_of(change: Change, state: HostState) -> ChangeRow:
    """Describe a change. One that was kept is still called so only if all its fixes are there."""
    reasons = ((r, state.rules[r].undone.get(change.key)) for r in change.applied)
    gone = coverage.by_reason(reasons)
    lost_at_reboot = state.runs[change.run_id].lost_at_reboot.get(change.number, set())
    ending = ending_of(change, lost_at_reboot)
    if change.state is State.KEPT and gone and ending != TAKEN_BACK:
        ending = PARTLY_TAKEN_BACK if state.fixes_in_place(change) else State.UNDONE
    return ChangeRow(change, ending, gone)


def ending_of(change: Change, lost_at_reboot: Set[str] = frozenset()) -> str:
    """Name how a change ended in its run, given the rules whose fixes a reboot has cost it.

    For one that never reached the host, say what kept it away.
    """
    if lost_at_reboot:
        return TAKEN_BACK if lost_at_reboot >= set(change.applied) else PARTLY_TAKEN_BACK
    if change.verdict.left_out:
        return "left out"
    if change.proposal:
        return "proposed"
    return "declined" if change.was_declined else change.state
