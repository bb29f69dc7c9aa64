"""Score one or two sets of instructions on the cases."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gemma_forge.harness.role_instructions import DEFAULT, InstructionSet
from gemma_forge.harness.role_models import Say
from gemma_forge.harness.tools.declarations import tools_of
from gemma_forge.settings import Settings
from gemma_forge.tuning import replayer, scores
from gemma_forge.tuning.cases import LIGHT_SUFFIX, Case
from gemma_forge.tuning.replayer import CaseReplayer, Decision
from gemma_forge.tuning.scores import Estimate

Tries = Mapping[str, Sequence[Decision]]  # by case


@dataclass(frozen=True)
class Score:
    """How well one set of instructions did, and at what cost."""

    instructions: str
    right: Estimate
    by_kind: dict[str, float]
    by_case: dict[str, float]
    mistakes: dict[str, Decision]  # the first wrong decision of each case
    prompt_tokens: float  # for one decision, on average
    completion_tokens: float
    seconds: float


@dataclass(frozen=True)
class Evaluation:
    """The result of `eval`."""

    models: list[str]
    tries: int
    cases: dict[str, int]  # how many of each kind
    scores: list[Score]
    gain: Estimate | None  # of the first set over the second


async def evaluate(
    cases: Mapping[str, Case],
    folders: Sequence[Path | None],
    tries: int,
    settings: Settings,
    say: Say,
    warn: Say,
) -> Evaluation:
    """Put each case to the model `tries` times, under each folder's instructions."""
    roles = sorted({case.role for case in cases.values()})
    async with replayer.start(settings, roles, folders, say, warn) as asked:
        examiner = _Examiner(asked, cases, tries, say)
        found = [
            _score(str(folder or DEFAULT), cases, await examiner.ask_all(instructions))
            for folder, instructions in zip(folders, asked.sets, strict=True)
        ]
    shares = [_by_situation(score.by_case) for score in found]
    kinds = [case.kind for case in cases.values()]
    return Evaluation(
        models=sorted({model.server.model for model in asked.models.values()}),
        tries=tries,
        cases={kind: kinds.count(kind) for kind in sorted(set(kinds))},
        scores=found,
        gain=scores.gain(*shares) if len(shares) == 2 else None,
    )


class _Examiner:
    """Puts the cases to the models, and remembers their decisions."""

    def __init__(
        self, asked: CaseReplayer, cases: Mapping[str, Case], tries: int, say: Say
    ) -> None:
        self._replayer = asked
        # The cases are asked role by role, so that the instructions stay in the server's cache.
        self._cases = sorted(cases.items(), key=lambda named: (named[1].role, named[0]))
        self._tries = tries
        self._say = say
        self._answers: dict[tuple[str, str], list[Decision]] = {}

    async def ask_all(self, instructions: InstructionSet) -> Tries:
        """Return the decisions for every case under these instructions.

        A role whose instructions are the same in both sets is asked only once.
        """
        found = {}
        for number, (name, case) in enumerate(self._cases, 1):
            given, tools = instructions[case.role], tools_of(case.role)
            if (name, given.text) not in self._answers:
                self._answers[name, given.text] = tries = [
                    await self._replayer.decide(
                        case.role, instructions, case.messages, tools, attempt
                    )
                    for attempt in range(self._tries)
                ]
                right = sum(case.accepts(decision.calls) for decision in tries)
                place = f"{number}/{len(self._cases)}"
                self._say(f"{place} {name}: {right} of {len(tries)} right ({given.source})")
            found[name] = self._answers[name, given.text]
        return found


def _by_situation(by_case: Mapping[str, float]) -> list[float]:
    """Average the two wordings of each situation, since they are no independent samples."""
    shares = defaultdict(list)
    for name, share in by_case.items():
        shares[name.removesuffix(LIGHT_SUFFIX)].append(share)
    return list(map(statistics.fmean, shares.values()))


def _score(label: str, cases: Mapping[str, Case], tries: Tries) -> Score:
    wrong = {n: [d for d in tries[n] if not case.accepts(d.calls)] for n, case in cases.items()}
    by_case = {name: 1 - len(wrong[name]) / len(tries[name]) for name in cases}
    everything = [decision for decisions in tries.values() for decision in decisions]
    return Score(
        instructions=label,
        right=scores.share_right(_by_situation(by_case)),
        by_kind={
            kind: statistics.fmean(by_case[n] for n, case in cases.items() if case.kind == kind)
            for kind in sorted({case.kind for case in cases.values()})
        },
        by_case=by_case,
        mistakes={name: decisions[0] for name, decisions in wrong.items() if decisions},
        prompt_tokens=statistics.fmean(decision.prompt_tokens for decision in everything),
        completion_tokens=statistics.fmean(decision.completion_tokens for decision in everything),
        seconds=statistics.fmean(decision.seconds for decision in everything),
    )
