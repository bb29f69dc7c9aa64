"""Lay out the plot of findings over time. Positions are in percent, so that it fits any page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.record.run import RunState
from gemma_forge.reports.overview import duration

_FINDING_STEPS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_SECOND_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600)


@dataclass(frozen=True)
class Mark:
    """A labelled point of the plot."""

    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Plot:
    """The line of findings as an SVG path, with the marks on it and on the axes."""

    path: str
    reverts: list[Mark]
    reboots: list[Mark]
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    end: Mark


def of(run: RunState) -> Plot | None:
    """Return the run's plot, or None if it has no count of findings."""
    if not (counts := [moment.findings for moment in run.course]):
        return None
    length, y_step = max(run.clock, 1), _step(max(counts), _FINDING_STEPS)
    top = max(math.ceil(max(counts) / y_step), 1) * y_step

    def at(seconds: float, findings: int, label: str = "") -> Mark:
        return Mark(round(100 * seconds / length, 2), round(100 - 100 * findings / top, 2), label)

    level = counts[0]
    path, reverts, reboots = [f"M0 {at(0, level).y}"], list[Mark](), list[Mark]()
    for moment in run.course:
        seconds = moment.seconds
        if moment.findings != level:
            level = moment.findings
            path.append(f"H{at(seconds, level).x}V{at(seconds, level).y}")
        if said := moment.revert or moment.reboot:
            marks = reverts if moment.revert else reboots
            marks.append(at(seconds, level, text.shorten(f"{duration(seconds)}, {said}", 100)))
    x_step = _step(length, _SECOND_STEPS)
    size, unit = (1, "s") if x_step < 60 else (60, "min") if x_step < 3600 else (3600, "h")
    return Plot(
        f"{''.join(path)}H100",
        reverts,
        reboots,
        x_ticks=[at(s, 0, f"{s // size} {unit}") for s in range(0, int(length * 0.96) + 1, x_step)],
        y_ticks=[at(0, n, str(n)) for n in range(0, top + 1, y_step)],
        end=at(length, level, str(level)),
    )


def _step(span: float, steps: Sequence[int]) -> int:
    """Choose the smallest distance between ticks that gives an axis at most six of them."""
    return next((step for step in steps if span / step <= 5.5), steps[-1])
