"""Say how much of a host's work a rehearsal has covered. Every output uses these words."""

from collections.abc import Iterable, Sequence

from gemma_forge import text
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.wording import some
from gemma_forge.protocol.workloads import Workload
from gemma_forge.record.rule import Selection
from gemma_forge.record.run import RunState

NONE_TRIED = "No workload has been tried on a twin."
_TURNED_OFF = "the run had --no-rehearsal"
_OLDER_RELEASE = "the run was made by a release that had no twin"
_MOST_NAMED = 8


def uncovered(workloads: Sequence[Workload]) -> list[Workload]:
    """List the workloads that fail on the untouched twin. No rehearsal shows harm to them."""
    return [one for one in workloads if one.fault]


def sentence(workloads: Sequence[Workload]) -> str:
    """Count the workloads that were tried, and name those that are uncovered."""
    missed = uncovered(workloads)
    said = f"{text.count(len(workloads) - len(missed), 'workload')} tried on the twin"
    if not missed:
        return f"{said}, and none is uncovered."
    return f"{said}. Uncovered: {some([one.summary for one in missed], _MOST_NAMED)}."


def tally(tried: int, missed: int) -> str:
    """Count the workloads that were tried and those that are uncovered, without their names."""
    said = f"{text.count(tried, 'workload')} tried on the twin"
    return f"{said}, and {missed} more uncovered." if missed else f"{said}, and none is uncovered."


def tally_of_run(run: RunState) -> str:
    """Count a run's workloads, or say why it has tried none."""
    if run.workloads:
        missed = len(uncovered(run.workloads))
        return tally(len(run.workloads) - missed, missed)
    return nothing_rehearsed(run.options.rehearsal)


def nothing_rehearsed(rehearsal: bool | None) -> str:
    """Say that a run has tried no workload. `rehearsal` is the run's option of that name."""
    if why := _why_no_twin(rehearsal):
        return f"Nothing was rehearsed, and no workload was tried: {why}."
    return NONE_TRIED


def why_not_rehearsed(fix: Fix | None, selection: Selection, run: RunState) -> str | None:
    """Say why no twin has shown what a fix of this run does, or return None if one has."""
    is_rehearsed = fix and fix.digest in selection.rehearsed
    if selection.not_rehearsed or is_rehearsed:
        return selection.not_rehearsed
    return _why_no_twin(run.options.rehearsal) or "it did not run on the twin"


def by_reason(reasons: Iterable[tuple[str, str | None]]) -> dict[str, list[str]]:
    """Group pairs of a rule's id and a reason by the reason. Rules without one are left out."""
    groups: dict[str, list[str]] = {}
    for rule_id, why in reasons:
        if why:
            groups.setdefault(why, []).append(rule_id)
    return groups


def _why_no_twin(rehearsal: bool | None) -> str | None:
    if rehearsal is None:
        return _OLDER_RELEASE
    return None if rehearsal else _TURNED_OFF
