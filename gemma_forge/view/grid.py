"""Lay a host's requirements out as a grid, with a cell for each in a fixed place."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from gemma_forge.assessment.assessment import Assessment
from gemma_forge.assessment.tally import CATEGORIES
from gemma_forge.protocol.results import Result
from gemma_forge.record.run import RunState
from gemma_forge.site.answers import Status


class Look(StrEnum):
    """How a cell is drawn. The values are the words of the legend, in its order."""

    OPEN = "open"
    PENDING_REBOOT = "open until a reboot"
    WAIVED = "open and waived"
    CLOSED = "closed in this run"
    MET = "not a finding"
    NOT_REVIEWED = "not reviewed"
    NOT_APPLICABLE = "not applicable"


@dataclass(frozen=True)
class Cell:
    """One requirement."""

    name: str
    title: str
    look: Look
    is_in_hand: bool


@dataclass(frozen=True)
class Grid:
    """The cells by category. CIS has no categories, so its cells stand under None."""

    groups: dict[str | None, list[Cell]]

    @property
    def closed(self) -> int:
        return dict(self.legend).get(Look.CLOSED, 0)

    @property
    def legend(self) -> list[tuple[Look, int]]:
        counts = Counter(cell.look for cells in self.groups.values() for cell in cells)
        return [(look, counts[look]) for look in Look if counts[look]]


def of(found: Assessment, run: RunState, in_hand: Collection[str]) -> Grid:
    """Make the grid. `in_hand` are the rules that are being worked on."""
    groups: dict[str | None, list[Cell]] = {name: [] for name in (*CATEGORIES.values(), None)}
    for name in sorted(found.verdicts):
        is_in_hand = any(rule.id in in_hand for rule in found.rules.get(name, ()))
        cell = Cell(name, found.title(name), _look(found, run, name), is_in_hand)
        groups[found.category(name)].append(cell)
    return Grid({category: cells for category, cells in groups.items() if cells})


def _look(found: Assessment, run: RunState, name: str) -> Look:
    rules = found.rules.get(name, ())
    match found.status(name):
        case Status.NOT_REVIEWED:
            return Look.NOT_REVIEWED
        case Status.OPEN:
            failing = [rule for rule in rules if rule.result is Result.FAIL]
            if _all([rule.selection.pending_reboot for rule in failing]):
                return Look.PENDING_REBOOT
            return Look.WAIVED if _all([bool(rule.waiver) for rule in failing]) else Look.OPEN
        case Status.NOT_APPLICABLE:
            return Look.NOT_APPLICABLE
    had_failed = any(run.first_results.get(rule.id) is Result.FAIL for rule in rules)
    was_fixed = any(rule.fixed_by and rule.fixed_by.run_id == run.id for rule in rules)
    return Look.CLOSED if had_failed or was_fixed else Look.MET


def _all(flags: Sequence[bool]) -> bool:
    """Tell whether there are flags, and all are set."""
    return bool(flags) and all(flags)
