"""The fixes that have run on the twin, in order, with a way back to the state after each.

A *point* is a number of fixes: point 0 is the untouched twin, and point n follows the nth fix. Only
some points are saved, since saving takes time. Any other is reached by running a few fixes again.
"""

from __future__ import annotations

import time

from gemma_forge.engine.rehearsal.twin import Twin
from gemma_forge.protocol.fix import Fix

SAVE_SECONDS = 2.0  # of fixes, between two saved points


class Timeline:
    def __init__(self, twin: Twin, first_state: int) -> None:
        self._twin = twin
        self.fixes: list[Fix] = []
        self._states = {0: first_state}  # by point
        self._unsaved_seconds = 0.0

    @property
    def end(self) -> int:
        return len(self.fixes)

    @property
    def end_state(self) -> int:
        """Return the twin's state at the timeline's end, which must have been saved."""
        return self._states[self.end]

    @property
    def last_saved(self) -> int:
        return max(self._states)

    def middle(self, first: int, last: int) -> int:
        """Return a point between two others, if possible the saved one nearest their middle."""
        middle = (first + last) // 2
        saved = [point for point in self._states if first < point < last]
        return min(saved, key=lambda point: abs(point - middle), default=middle)

    async def append(self, fix: Fix) -> float:
        """Run a fix on the twin, which must be at the timeline's end. Return how long it took."""
        if self._unsaved_seconds > SAVE_SECONDS:
            await self.save_end()
        self.fixes.append(fix)
        began = time.monotonic()
        await self._twin.run(fix)
        seconds = time.monotonic() - began
        self._unsaved_seconds += seconds
        return seconds

    async def save_end(self) -> None:
        """Save the twin, which must be at the timeline's end."""
        if self.end not in self._states:
            self._states[self.end] = await self._twin.save()
        self._unsaved_seconds = 0.0

    async def boot(self, point: int) -> None:
        """Boot the twin as it was at a point."""
        if point not in self._states:
            start = max(saved for saved in self._states if saved < point)
            await self._twin.boot(self._states[start])
            for reached in range(start + 1, point + 1):
                await self._twin.run(self.fixes[reached - 1])
                self._states[reached] = await self._twin.save()
        await self._twin.boot(self._states[point])

    async def cut(self, point: int) -> None:
        """End the timeline at a point, and boot the twin there."""
        del self.fixes[point:]
        later = [self._states.pop(saved) for saved in list(self._states) if saved > point]
        self._unsaved_seconds = 0.0
        await self.boot(point)
        for state in sorted(later, reverse=True):  # each takes memory, and builds on older ones
            await self._twin.forget(state)
