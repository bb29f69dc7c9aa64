"""Write and print the plan of a dry run or a rehearsal."""

import json
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from gemma_forge.cli import writing
from gemma_forge.cli.output import say
from gemma_forge.cli.views import plan_page
from gemma_forge.errors import UsageError
from gemma_forge.run.saved_plan import SavedPlan
from gemma_forge.run.summary import Summary


class PlanFiles(NamedTuple):
    data: Path
    page: Path


def files_for(name: Path) -> PlanFiles:
    """Name the plan's JSON file and its page. Refuse to overwrite a plan that may be approved."""
    stem = name.with_suffix("") if name.suffix.lower() in (".json", ".html") else name
    files = PlanFiles(Path(f"{stem}.json"), Path(f"{stem}.html"))
    if not stem.parent.is_dir() or any(path.exists() for path in files):
        cure = "Give --save-plan a new name, in a folder that exists."
        raise UsageError(f"{files.data} or {files.page} exists, or their folder does not.", cure)
    return files


def save(plan: SavedPlan, files: PlanFiles) -> None:
    page = plan_page.render(plan, files.data.name)
    writing.replace(files.data, plan.model_dump_json(indent=1).encode())
    writing.replace(files.page, page.encode())
    command = plan.command_to_apply(str(files.data))
    say(f"Wrote the plan {plan.digest}. Read {files.page}, and then run `{command}`.")


def print_json(summary: Summary, plan: SavedPlan | None) -> None:
    """Print the summary with the steps and the forecast. No run was recorded, so it has no id."""
    steps = {"run_id": None, "plan": to_jsonable_python(plan.steps if plan else [])}
    forecast = {"forecast": plan.forecast.model_dump(mode="json") if plan else None}
    print(json.dumps(summary.model_dump(mode="json") | steps | forecast))
