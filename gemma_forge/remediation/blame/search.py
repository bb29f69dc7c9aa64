"""Find the fewest fixes that must be undone for a command to succeed, by bisection.

A *try* undoes some fixes on a fresh twin, and runs the command. The search expects that undoing
more fixes does not break the command again. Where that is untrue, its answer still mends the
command and has no fix to spare, but a smaller one may exist.
"""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# Once there is an answer, the search for a smaller one begins no bisection after this many tries.
MOST_FURTHER_TRIES = 20


class Finding(StrEnum):
    """How a search has ended."""

    FOUND = "found"
    ALREADY_SUCCEEDS = "already_succeeds"  # with no fix undone
    STILL_FAILS = "still_fails"  # with every fix undone
    UNSTEADY = "unsteady"  # two tries without the same fixes ended differently
    NOTHING_KEPT = "nothing_kept"


@dataclass(frozen=True)
class Answer(Generic[T]):
    finding: Finding
    culprits: frozenset[T] = frozenset()
    is_fewest: bool = True  # False if the search for a smaller answer was cut short


class _UnsteadyError(Exception):
    """A try has contradicted an earlier one."""


async def fewest_to_undo(
    newest_first: Sequence[T], succeeds_without: Callable[[frozenset[T]], Awaitable[bool]]
) -> Answer[T]:
    """Search these fixes. Every result that the answer rests on has been seen twice."""
    if not newest_first:
        return Answer(Finding.NOTHING_KEPT)
    try:
        return await _Search(succeeds_without).run(newest_first)
    except _UnsteadyError:
        return Answer(Finding.UNSTEADY)


class _Search(Generic[T]):
    def __init__(self, succeeds_without: Callable[[frozenset[T]], Awaitable[bool]]) -> None:
        self._succeeds_without = succeeds_without
        self._results: dict[frozenset[T], bool] = {}  # by the fixes that were undone
        self._most_tries: int | None = None  # known once there is a first answer
        self._is_cut_short = False

    async def run(self, fixes: Sequence[T]) -> Answer[T]:
        none, every = frozenset[T](), frozenset(fixes)
        await self._try(none)
        if await self._try(none):
            return Answer(Finding.ALREADY_SUCCEEDS)
        # The bisection begins with the newer half anyway. If that is enough, it spares the slowest
        # try: a run's oldest fixes are those that install and remove packages.
        newer_half = frozenset(fixes[: len(fixes) // 2])
        if not (await self._result(newer_half) or await self._result(every)):
            await self._try(every)
            return Answer(Finding.STILL_FAILS)
        culprits = await self._confirmed(await self._smallest(none, fixes), fixes)
        return Answer(Finding.FOUND, culprits, is_fewest=not self._is_cut_short)

    async def _smallest(self, needed: frozenset[T], others: Sequence[T]) -> frozenset[T]:
        """Return the smallest answer that consists of `needed` and some of `others`.

        The command fails without only `needed`, and succeeds without `others` too.

        Bisection gives an answer with no fix to spare, which need not be the smallest. If A breaks
        the command together with B, and also together with C, it may give B and C in place of A.
        Any other answer lacks one of the first one's fixes, so each of those is ruled out in turn.
        """
        best = first = await self._bisect(needed, others)
        if self._most_tries is None:
            self._most_tries = len(self._results) + MOST_FURTHER_TRIES
        for fix in [fix for fix in others if fix in first]:
            if len(needed) + 1 >= len(best):
                break
            others = [other for other in others if other != fix]
            if await self._result(needed.union(others)):
                if len(self._results) > self._most_tries:
                    self._is_cut_short = True
                    break
                best = min(best, await self._smallest(needed, others), key=len)
            needed |= {fix}
        return best

    async def _bisect(self, needed: frozenset[T], others: Sequence[T]) -> frozenset[T]:
        """Add fixes of `others` to `needed`, one for each bisection, until that is an answer.

        Each bisection finds how far back the newest fixes must be undone. The oldest of those is
        needed. In this order no fix is undone before a later one that may build on it.
        """
        while not await self._result(needed):
            too_few, enough = 0, len(others)
            while enough - too_few > 1:
                middle = (too_few + enough) // 2
                if await self._result(needed.union(others[:middle])):
                    enough = middle
                else:
                    too_few = middle
            needed, others = needed | {others[too_few]}, others[:too_few]
        return needed

    async def _confirmed(self, culprits: frozenset[T], fixes: Sequence[T]) -> frozenset[T]:
        """Try an answer again, and then with each of its fixes left in place. Drop spare fixes."""
        await self._try(culprits)
        for fix in (fix for fix in fixes if fix in culprits):
            if await self._try(culprits - {fix}):
                return await self._confirmed(culprits - {fix}, fixes)
        return culprits

    async def _result(self, undone: frozenset[T]) -> bool:
        """Return the result of an earlier try without these fixes, or else make one."""
        return self._results[undone] if undone in self._results else await self._try(undone)

    async def _try(self, undone: frozenset[T]) -> bool:
        """Make a new try. Raises `_UnsteadyError` if it contradicts an earlier one."""
        succeeds = await self._succeeds_without(undone)
        if self._results.setdefault(undone, succeeds) != succeeds:
            raise _UnsteadyError
        return succeeds
