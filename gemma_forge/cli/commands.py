"""Carry out the commands that reach a host or a model server, and print their results."""

import asyncio
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from gemma_forge import lab, text
from gemma_forge.cli import plans
from gemma_forge.cli.approver import Approver
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.output import failure_as_json, row, say
from gemma_forge.cli.views import (
    blame_view,
    display,
    next_steps_view,
    plan_view,
    scan_view,
    undo_view,
)
from gemma_forge.cli.views.progress_display import ProgressDisplay
from gemma_forge.errors import UsageError
from gemma_forge.record.events import Event, Note
from gemma_forge.record.store import RunSoFar
from gemma_forge.run import check_errors, proposals
from gemma_forge.run import scan as scanning
from gemma_forge.run.blame import run_blame
from gemma_forge.run.dry_run import dry_run
from gemma_forge.run.options import Options
from gemma_forge.run.remediate import Run, run_to_resume
from gemma_forge.run.saved_plan import SavedPlan
from gemma_forge.run.summary import Summary
from gemma_forge.run.undo import preview_undo, run_undo

_VERDICT_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def remediate(
    options: Options,
    plan: Path | None,
    proposal: str | None,
    save_as: Path | None,
    *,
    as_json: bool,
) -> None:
    """Do a run or a dry run. The run's summary is printed even if the run fails."""
    with failure_as_json(as_json):
        options = options.applying(SavedPlan.read(plan)) if plan else options
        options.check()
        if save_as and not options.dry_run:
            raise UsageError(
                "A run cannot be saved as a plan.", "Use `rehearse --save-plan`, or add --dry-run."
            )
        settings = checked_settings()
        if proposal is not None:
            options = options.accepting(proposals.find(settings.state_dir, proposal))
        progress = ProgressDisplay()
        if options.dry_run:
            files = plans.files_for(save_as) if save_as else None
            with progress:
                summary, made = asyncio.run(dry_run(settings, options, progress))
            _show_plan(summary, made, files, as_json=as_json)
        else:
            resumed = asyncio.run(run_to_resume(settings, say)) if options.resume else None
            run = Run(settings, options, progress, lambda: Approver(progress).ask, resumed)
    if not options.dry_run:
        summary = _execute(run, progress, as_json=as_json)
    check_errors.raise_if_unreadable(summary.check_errors)


def _execute(run: Run, progress: ProgressDisplay, *, as_json: bool) -> Summary:
    say("To watch the run in a browser, start `gemma-forge view` in another terminal.")
    try:
        with progress:
            asyncio.run(run.execute())
        return run.summary
    finally:
        if as_json:
            print(json.dumps(run.summary.model_dump(mode="json")))
        elif run.summary.after:
            display.show_summary(run.summary)
            next_steps_view.show(run.next_steps(sys.exception()))


def _show_plan(
    summary: Summary, plan: SavedPlan, files: plans.PlanFiles | None, *, as_json: bool
) -> None:
    if files:
        plans.save(plan, files)
    if as_json:
        plans.print_json(summary, plan)
    elif files:
        plan_view.show_overview(plan)
    else:
        plan_view.show(plan, summary.before["fail"])


def scan(saved: Path | None, *, as_json: bool) -> None:
    def tell(event: Event, _: RunSoFar | None) -> None:
        if isinstance(event, Note):
            say(event.text)

    with failure_as_json(as_json):
        if saved:
            found = scanning.of_file(saved)
        else:
            found = asyncio.run(scanning.of_target(checked_settings(), tell))
    if as_json:
        print(json.dumps(found.model_dump(mode="json")))
    else:
        scan_view.show(found)
    check_errors.raise_if_unreadable(found.check_errors)


def undo(run_id: str | None, rules: Sequence[str], *, is_dry: bool) -> None:
    work = preview_undo if is_dry else run_undo
    result = asyncio.run(work(checked_settings(), run_id, rules, ProgressDisplay()))
    if isinstance(result, str):
        print(text.printable(result))
    else:
        undo_view.show(result)


def blame(command: str, *, as_json: bool) -> bool:
    """Print which fixes break the command, and return whether the twin gave an answer."""
    with failure_as_json(as_json), ProgressDisplay() as progress:
        answer = asyncio.run(run_blame(checked_settings(), command, progress))
    if as_json:
        print(json.dumps(answer.model_dump(mode="json")))
    else:
        blame_view.show(answer)
    return answer.is_answered


def doctor(*, with_models: bool, with_twin: bool) -> bool:
    """Print each check as it is made, and return whether none has failed."""
    settings = checked_settings()
    from gemma_forge.run.doctor import Check, CheckOutcome, Doctor

    def show(check: Check) -> None:
        row(check.verdict, f"{check.name}: {check.detail}", _VERDICT_STYLES[check.verdict], 8)
        if check.log:
            for line in ("The end of its log:", *check.log.splitlines()):
                row("", line, width=8)
        if check.cure:
            row("", f"Cure: {check.cure}", width=8)

    examination = Doctor(settings, show, with_twin=with_twin)
    asyncio.run(examination.examine(with_models=with_models))
    return all(check.verdict is not CheckOutcome.FAILED for check in examination.checks)


def probe(tries: int) -> bool:
    """Probe each role's server, and return whether the agents can work with them."""
    settings = checked_settings()
    from gemma_forge.cli.probe_server import probe_servers

    return asyncio.run(probe_servers(settings, tries))


def lab_up(*, lived_in: bool, server: bool, vm: bool) -> None:
    lab.up(say, lived_in=lived_in, server=server, vm=vm)
    for name, value in lab.environment().items():
        print(f"{name}={value}")
