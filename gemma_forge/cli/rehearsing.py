"""Carry out `rehearse`, and print its result."""

import asyncio
from pathlib import Path

from gemma_forge.cli import plans
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.output import failure_as_json
from gemma_forge.cli.views import next_steps_view, plan_view, rehearsal_view
from gemma_forge.cli.views.progress_display import ProgressDisplay
from gemma_forge.errors import ForgeError
from gemma_forge.record.storage import rehearsed_scripts
from gemma_forge.run import check_errors, next_steps
from gemma_forge.run.options import Options
from gemma_forge.run.rehearse.command import RehearseCommand, Rehearsed


def rehearse(options: Options, save_as: Path | None, *, as_json: bool) -> None:
    with failure_as_json(as_json):
        options.check()
        settings = checked_settings()
        files = plans.files_for(save_as) if save_as else None
        with ProgressDisplay() as progress:
            command = RehearseCommand(settings, options, progress, with_diffs=bool(files))
            result = asyncio.run(command.execute())
        saved = _save(result, files, settings.state_dir) if files else None
    if as_json:
        plans.print_json(result.summary, result.plan)
    else:
        rehearsal_view.show(result.summary, is_whole=bool(result.plan))
        if saved:
            plan_view.show_overview(saved.plan)
        given = options.as_event(settings.target_name)
        steps = next_steps.after_rehearsal(result.summary, given, settings.site, saved)
        next_steps_view.show(steps)
    check_errors.raise_if_unreadable(result.summary.check_errors)


def _save(result: Rehearsed, files: plans.PlanFiles, state_dir: Path) -> next_steps.PlanOnDisk:
    if not result.plan:
        raise ForgeError(
            "The time was up before the ready fixes were rehearsed, so there is no plan to save.",
            "Raise --max-minutes, or select fewer rules.",
        )
    for fix in result.models_scripts:
        rehearsed_scripts.save(state_dir, fix)
    plans.save(result.plan, files)
    return next_steps.PlanOnDisk(result.plan, files.data)
