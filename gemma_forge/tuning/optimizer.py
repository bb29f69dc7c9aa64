"""`eval --optimize`: search for better instructions, and keep those that held-out cases confirm."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gemma_forge.errors import UsageError
from gemma_forge.harness import role_instructions
from gemma_forge.harness.role_instructions import InstructionSet
from gemma_forge.harness.role_models import Say
from gemma_forge.settings import Role, Settings
from gemma_forge.tuning import replayer, search
from gemma_forge.tuning.cases import Case
from gemma_forge.tuning.search import Candidates


@dataclass(frozen=True)
class Job:
    """What the user has asked `eval --optimize` to do."""

    cases: Mapping[str, Case]
    instructions: Path | None
    output: Path
    budget: int  # how many cases the search may ask for each role

    def names(self, role: Role, split: str) -> list[str]:
        """Return the names of the role's cases in one split, `tune` or `test`."""
        return [n for n, case in self.cases.items() if (case.role, case.split) == (role, split)]


@dataclass(frozen=True)
class Comparison:
    """How many cases were right under the original instructions and under a proposal."""

    cases: int
    before: int  # how many were right
    after: int


@dataclass(frozen=True)
class RoleResult:
    """What the search found for one role."""

    role: Role
    verdict: str
    tune: Comparison
    test: Comparison | None = None
    proposal: str | None = None
    kept: bool = False


@dataclass(frozen=True)
class Optimization:
    roles: list[RoleResult]
    folder: str | None  # None: no proposal was kept


async def optimize(job: Job, settings: Settings, say: Say, warn: Say) -> Optimization:
    """Search for each role in turn. Write the output folder whenever a proposal is kept."""
    roles = sorted({case.role for case in job.cases.values()})
    _check(job, roles)
    async with replayer.start(settings, roles, [job.instructions], say, warn) as asked:
        [given], results = asked.sets, []
        for role in roles:
            candidates = Candidates(role, job.cases, asked, settings, say)
            written = role_instructions.as_written(given[role])
            results.append(await _improve(role, written, candidates, job))
            if results[-1].kept:
                _write(job.output, given, results)
    return Optimization(results, str(job.output) if any(r.kept for r in results) else None)


def _check(job: Job, roles: Sequence[Role]) -> None:
    """Refuse a job that lacks cases or a usable output folder, before the slow search starts."""
    for role in roles:
        if not (job.names(role, "tune") and job.names(role, "test")):
            raise UsageError(
                f"The {role.title()} needs cases of both `tune` and `test`.",
                "Leave --split out, widen --case, or make one with `add-case --held-out`.",
            )
    try:
        job.output.mkdir(parents=True, exist_ok=True)
        is_empty = not any(job.output.iterdir())
    except OSError as error:
        raise _unwritable(job.output, error) from error
    if not is_empty:
        raise UsageError(f"{job.output} is not empty.", "Name a new folder with --output.")
    with contextlib.suppress(OSError):
        job.output.rmdir()  # it is made again when a proposal is kept


async def _improve(role: Role, written: str, candidates: Candidates, job: Job) -> RoleResult:
    """Search on the `tune` cases, and keep the best proposal only if the `test` cases agree."""

    async def compared(split: str, proposal: str) -> Comparison:
        names = job.names(role, split)
        right = [
            len(names) - len(await candidates.failing(one, names)) for one in (written, proposal)
        ]
        return Comparison(len(names), *right)

    tune = job.names(role, "tune")
    if not (failing := await candidates.failing(written, tune)):
        return RoleResult(role, "none needed", await compared("tune", written))
    proposal = await search.best(candidates, written, failing, tune, job.budget)
    if (learned := await compared("tune", proposal)).after <= learned.before:
        return RoleResult(role, "none was better", learned)
    held_out = await compared("test", proposal)
    agrees = held_out.after > held_out.before or held_out.after == held_out.cases
    verdict = "kept" if agrees else "dropped: `test` does not agree"
    return RoleResult(role, verdict, learned, held_out, proposal, agrees)


def _write(folder: Path, given: InstructionSet, results: Sequence[RoleResult]) -> None:
    """Write the kept proposals, and the user's own files for the other roles, as one set."""
    own = {r: one for r, one in given.items() if one.source != role_instructions.DEFAULT}
    texts = {role: role_instructions.as_written(one) for role, one in own.items()}
    texts |= {result.role: result.proposal for result in results if result.kept and result.proposal}
    try:
        folder.mkdir(exist_ok=True)
        for role, written in texts.items():
            (folder / f"{role}.md").write_text(f"{written}\n", encoding="utf-8")
    except OSError as error:
        raise _unwritable(folder, error) from error


def _unwritable(folder: Path, error: OSError) -> UsageError:
    return UsageError(
        f"{folder} cannot be written: {error.strerror}.", "Name another with --output."
    )
