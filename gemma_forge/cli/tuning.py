"""Carry out `replay`, `eval` and `add-case`."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic_core import to_jsonable_python

from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.flags.choices import Split
from gemma_forge.cli.output import say, warn
from gemma_forge.cli.views import tuning_view
from gemma_forge.errors import UsageError
from gemma_forge.harness.role_instructions import DEFAULT
from gemma_forge.record import reading
from gemma_forge.settings import Role, Settings
from gemma_forge.tuning import cases, evaluation, optimizer
from gemma_forge.tuning import replay as replaying
from gemma_forge.tuning.cases import Case


def settings_with(model: str | None, base_url: str | None) -> Settings:
    """Load the settings with this model or server for every role.

    Another server is sent neither the usual server's key nor its model's name.
    """
    given = {"model": model} if model else {}
    if base_url:
        given = {"base_url": base_url, "model": model or "", "api_key": ""}
    overrides = {f"{role}_{name}": None for role in Role for name in given}
    return checked_settings(**overrides, **{f"llm_{k}": v or None for k, v in given.items()})


def _folder(named: str | None, settings: Settings) -> Path | None:
    """Return the folder of instructions that a flag names. None stands for the defaults."""
    if named is None:
        return settings.instructions_dir
    return None if named.lower() == DEFAULT else Path(named).expanduser()


def replay(
    run_id: str | None, turn: int, instructions: str | None, settings: Settings, *, as_json: bool
) -> None:
    run, folder = reading.find(settings.state_dir, run_id), _folder(instructions, settings)
    result = asyncio.run(replaying.replay(run, turn, settings, folder, say, warn))
    if as_json:
        print(json.dumps(to_jsonable_python(result)))
    else:
        tuning_view.show_replay(result)


def choose_cases(
    settings: Settings, folder: Path | None, split: Split, globs: Sequence[str]
) -> dict[str, Case]:
    """Return the cases of the split whose name, kind or role matches one of the globs.

    If FORGE_GUIDANCE is set, the cases that were worded under the other level are left out.
    """
    known = cases.load(settings.state_dir, folder)
    chosen = {
        name: case
        for name, case in known.items()
        if split in (Split.ALL, case.split)
        and (case.guidance == settings.guidance or not (case.guidance and settings.guidance))
        and any(
            fnmatchcase(w.lower(), g.lower()) for w in (name, case.kind, case.role) for g in globs
        )
    }
    if not chosen:
        kinds = ", ".join(sorted({case.kind for case in known.values()}))
        raise UsageError(
            f"None of the {len(known)} cases matches --split and --case.",
            f"The kinds are: {kinds}." if known else "`gemma-forge add-case` makes one.",
        )
    return chosen


def evaluate(
    chosen: Mapping[str, Case],
    sets: Sequence[str | None],
    tries: int,
    settings: Settings,
    *,
    as_json: bool,
) -> None:
    folders = [_folder(named, settings) for named in sets]
    result = asyncio.run(evaluation.evaluate(chosen, folders, tries, settings, say, warn))
    if as_json:
        print(json.dumps(to_jsonable_python(result)))
    else:
        tuning_view.show_evaluation(result, chosen)


def optimize(
    chosen: Mapping[str, Case],
    instructions: str | None,
    against: str | None,
    output: Path,
    budget: int,
    settings: Settings,
    *,
    as_json: bool,
) -> None:
    if against:
        raise UsageError("--optimize makes its own comparison.", "Leave --against out.")
    job = optimizer.Job(chosen, _folder(instructions, settings), output, budget)
    result = asyncio.run(optimizer.optimize(job, settings, say, warn))
    if as_json:
        print(json.dumps(to_jsonable_python(result)))
    else:
        tuning_view.show_optimization(result)


def add_case(run_id: str | None, turn: int, folder: Path | None, **label: object) -> None:
    state_dir = checked_settings().state_dir
    run = reading.find(state_dir, run_id)
    path = (folder or state_dir / cases.OWN_FOLDER) / f"{run.id}-turn-{turn}.json"
    cases.add(run, turn, path, **label)
    say(f"Wrote {path}.")
