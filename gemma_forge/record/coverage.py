"""Say how much of a host's work a rehearsal has covered. Every output uses these words."""

from collections.abc import Sequence

from gemma_forge import text
from gemma_forge.protocol.wording import some
from gemma_forge.protocol.workloads import Workload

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
