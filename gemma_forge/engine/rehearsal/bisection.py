"""Find the fix after which a workload first fails, by booting the twin at points of a timeline."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gemma_forge.engine.rehearsal.timeline import Timeline
from gemma_forge.engine.rehearsal.twin import NoTwinError, Twin
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.workloads import Workload

Broken = Mapping[int, Workload]  # by number


async def broken_at(
    point: int, workloads: Collection[Workload], timeline: Timeline, twin: Twin
) -> Broken:
    """Boot the twin at a point, and exercise the workloads. If it does not boot, all are broken."""
    try:
        await timeline.boot(point)
    except NoTwinError as error:
        if not point:
            raise
        return unbootable(workloads, error)
    return {one.number: one for one in await twin.broken([one.number for one in workloads])}


def unbootable(workloads: Collection[Workload], error: NoTwinError) -> Broken:
    fault = Fault(f"fails, because {error.no_twin.cause}", quote=error.no_twin.log[-300:])
    return {one.number: replace(one, fault=fault) for one in workloads}


async def culprits(
    broken: Sequence[Workload], timeline: Timeline, twin: Twin
) -> dict[int, list[Workload]]:
    """Map the point after each harmful fix to the workloads that it breaks.

    The workloads are broken at the timeline's end. Each boot exercises all of them, so that their
    searches share it. A workload is left out unless its difference repeats: it must work twice
    before the fix, and fail twice after it.
    """
    seen: dict[int, Broken] = {0: {}, timeline.end: {one.number: one for one in broken}}
    suspects: dict[int, list[Workload]] = {}
    for workload in broken:
        while True:
            bad = min(point for point in seen if workload.number in seen[point])
            good = max(point for point in seen if point < bad)
            if bad - good == 1:
                break
            middle = timeline.middle(good, bad)
            seen[middle] = await broken_at(middle, broken, timeline, twin)
        suspects.setdefault(bad, []).append(workload)

    found = {}
    for point, own in suspects.items():
        after = await broken_at(point, own, timeline, twin)
        before = await broken_at(point - 1, own, timeline, twin) if after else {}
        if repeated := [one for number, one in after.items() if number not in before]:
            found[point] = repeated
    return found
