"""The search of `blame`, against commands whose causes are known."""

import itertools
import math
import random

import pytest

from gemma_forge.remediation.blame import search
from gemma_forge.remediation.blame.search import Finding

SEEDS = range(200)


class Command:
    """Fails while all the fixes of any cause are in place. Fixes are numbers, the oldest 0.

    `builds_on` maps a fix to an earlier one, which `undo` leaves in place as long as it stays.
    """

    def __init__(self, causes, builds_on=None):
        self.causes = [set(cause) for cause in causes]
        self.builds_on = builds_on or {}
        self.tries = []

    def is_mended_by(self, undone):
        gone = set(undone)
        for later in sorted(self.builds_on, reverse=True):
            if later not in gone:
                gone.discard(self.builds_on[later])
        return all(cause & gone for cause in self.causes)

    async def succeeds_without(self, undone):
        self.tries.append(undone)
        return self.is_mended_by(undone)

    async def answer(self, fixes):
        return await search.fewest_to_undo(range(fixes)[::-1], self.succeeds_without)


@pytest.mark.parametrize(
    ("causes", "answers"),
    [
        ([{7}], [{7}]),
        ([{0}, {120}, {239}], [{0, 120, 239}]),
        ([{3, 200}], [{3}, {200}]),
        ([{3, 100}, {3, 200}], [{3}]),
    ],
    ids=["one", "three, each alone", "two together", "one with either of two newer ones"],
)
async def test_the_fewest_fixes_are_named(causes, answers):
    answer = await Command(causes).answer(240)
    assert (answer.finding, answer.is_fewest) == (Finding.FOUND, True)
    assert answer.culprits in answers


async def test_a_culprit_in_the_newer_half_is_found_without_undoing_any_older_fix():
    command = Command([{130}])
    assert (await command.answer(240)).culprits == {130}
    assert min(frozenset().union(*command.tries)) == 120


async def test_a_later_fix_that_holds_the_culprit_in_place_is_named_too():
    answer = await Command([{4}], builds_on={30: 4}).answer(50)
    assert answer.culprits == {4, 30}


@pytest.mark.parametrize("culprits", [1, 2, 3])
async def test_each_culprit_costs_one_bisection(culprits):
    for seed in SEEDS:
        command = Command({fix} for fix in random.Random(seed).sample(range(240), culprits))
        assert len((await command.answer(240)).culprits) == culprits
        assert len(command.tries) <= 3 + culprits * (math.ceil(math.log2(240)) + 3)


async def test_no_smaller_answer_exists_and_the_answer_has_repeated():
    for seed in SEEDS:
        chance = random.Random(seed)
        fixes = chance.randint(3, 10)
        causes = [chance.sample(range(fixes), chance.randint(1, 3)) for _ in range(seed % 4 + 1)]
        builds_on = {f: chance.randrange(f) for f in range(1, fixes) if chance.random() < 0.2}
        command = Command(causes, builds_on)

        answer = await command.answer(fixes)

        culprits = answer.culprits
        assert command.is_mended_by(culprits), seed
        assert command.tries.count(culprits) >= 2, seed
        among = range(fixes) if answer.is_fewest else culprits
        smaller = itertools.combinations(among, len(culprits) - 1)
        assert not any(map(command.is_mended_by, smaller)), seed


async def test_a_long_search_for_a_smaller_answer_is_cut_short_and_says_so():
    command = Command({fix, fix + 100} for fix in range(0, 60, 10))
    answer = await command.answer(240)
    assert (len(answer.culprits), answer.is_fewest) == (6, False)
    assert len(command.tries) < 150


async def test_an_answer_mends_the_command_even_if_some_undos_break_it():
    for seed in SEEDS:
        chance = random.Random(seed)
        results = {frozenset(): False, frozenset(range(8)): True}

        async def succeeds_without(undone, results=results, chance=chance):
            return results.setdefault(undone, chance.random() < 0.4)

        culprits = (await search.fewest_to_undo(range(8), succeeds_without)).culprits
        assert results[culprits], seed
        assert not any(results[culprits - {fix}] for fix in culprits), seed


async def test_one_wrong_result_never_blames_the_wrong_fixes():
    findings = set()
    for seed, wrong_try in itertools.product(range(30), range(25)):
        guilty = set(random.Random(seed).sample(range(40), seed % 2 + 1))
        command = Command({fix} for fix in guilty)

        async def succeeds_without(undone, command=command, wrong_try=wrong_try):
            is_wrong = len(command.tries) == wrong_try
            return await command.succeeds_without(undone) != is_wrong

        answer = await search.fewest_to_undo(range(40), succeeds_without)
        assert answer.culprits == (guilty if answer.finding is Finding.FOUND else set())
        findings.add(answer.finding)
    assert findings == {Finding.FOUND, Finding.UNSTEADY}


@pytest.mark.parametrize(
    ("causes", "fixes", "finding", "tries"),
    [
        ([], 9, Finding.ALREADY_SUCCEEDS, 2),
        ([set()], 9, Finding.STILL_FAILS, 5),
        ([set()], 0, Finding.NOTHING_KEPT, 0),
    ],
)
async def test_no_bisection_begins_where_no_fix_can_be_blamed(causes, fixes, finding, tries):
    command = Command(causes)
    assert await command.answer(fixes) == search.Answer(finding)
    assert len(command.tries) == tries
