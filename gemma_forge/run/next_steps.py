"""What a person should do after a run or a rehearsal, gravest first."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gemma_forge import text
from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.protocol.wording import some
from gemma_forge.record.change import State
from gemma_forge.record.enums import Mode, RunStatus, Standard
from gemma_forge.record.events import OptionsGiven
from gemma_forge.record.outcome import Outcome, verdict_on
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.remote.reconnecting import RESTORE_COMMAND
from gemma_forge.run import proposals
from gemma_forge.run.saved_plan import SavedPlan
from gemma_forge.run.summary import Summary

_PACKAGE = "gemma-forge export --format package --stig STIG.zip --output host.zip"


@dataclass(frozen=True)
class Step:
    """One thing to do: why, in a line, and the command to begin with."""

    words: str
    command: str
    is_grave: bool = False  # the host does not work as it should


@dataclass(frozen=True)
class PlanOnDisk:
    """A plan, and the JSON file that holds it."""

    plan: SavedPlan
    file: Path


def after_run(
    summary: Summary, state: HostState, run: RunState, failure: BaseException | None
) -> list[Step]:
    """List the steps after `remediate`. `failure` is what has ended it, if anything has."""
    return [
        *_for_the_hosts_health(state, run, failure),
        *_for_a_reboot(state, run),
        *_for_work_left(run),
        *_for_proposals(state),
        *_for_cat_1(summary),
        *_for_check_errors(summary),
        *_for_site_values(
            summary, run.options, state.site.path, has_plan=bool(run.options.planned)
        ),
        *_for_evidence(summary),
    ]


def after_rehearsal(
    summary: Summary, options: OptionsGiven, site_file: Path | None, saved: PlanOnDisk | None
) -> list[Step]:
    """List the steps after `rehearse`. `saved` is the plan that it has saved, if it has."""
    steps = []
    if summary.status is RunStatus.STOPPED:
        words = "The rehearsal stopped with work left. Give it more time:"
        steps.append(Step(words, _again("rehearse", options)))
    steps += _for_site_values(summary, options, str(site_file or ""), has_plan=bool(saved))
    if saved:
        have = "Or have" if summary.needs_site else "Have"
        words = f"{have} {saved.file.with_suffix('.html')} approved. Then apply exactly that plan:"
        steps.append(Step(words, saved.plan.command_to_apply(str(saved.file))))
    elif summary.rules:
        steps.append(Step("For a change board, save a plan:", _saving_a_plan(options, "plan")))
        steps.append(Step("Or fix the host now:", _again("remediate", options)))
    return steps


def _for_the_hosts_health(
    state: HostState, run: RunState, failure: BaseException | None
) -> Iterator[Step]:
    needs_a_person = isinstance(failure, HostNeedsPersonError)
    unsettled = [c for c in run.changes.values() if c.state in (State.UNRESTORED, State.OPEN)]
    if needs_a_person and unsettled:
        words = f"Change {unsettled[-1].number} was not restored. As root on the host, run:"
        yield Step(words, RESTORE_COMMAND, is_grave=True)
    elif needs_a_person:
        words = "The host is unwell, as the error below says. Mend it now, then check it:"
        yield Step(words, "gemma-forge doctor --no-model --no-rehearsal", is_grave=True)
    if down := state.units_down:
        words = f"{'Units are' if down[1:] else 'A unit is'} down: {some(down, 2)}. On the host:"
        yield Step(words, "systemctl status --failed", is_grave=True)


def _for_a_reboot(state: HostState, run: RunState) -> Iterator[Step]:
    waiting = [r for r in state.rules.values() if verdict_on(r).outcome is Outcome.PENDING_REBOOT]
    if not waiting:
        return
    needed = f"A reboot is needed for {text.count(len(waiting), 'rule')}."
    if any(rule.kept_by and rule.kept_by.run_id == run.id for rule in waiting):
        words = f"{needed} To reboot and check the host:"
        yield Step(words, _resume(run.options, allow_reboot=True))
    else:  # a run reboots only for its own fixes
        yield Step(f"{needed} Reboot the host, then scan it:", "gemma-forge drift")


def _for_work_left(run: RunState) -> Iterator[Step]:
    command = _resume(run.options, allow_reboot=run.options.allow_reboot)
    if run.status is RunStatus.STOPPED:
        yield Step("The run stopped with work left. To go on:", command)
    elif run.status is RunStatus.FAILED:
        yield Step("The run failed. Once the error below is mended, go on:", command)


def _for_proposals(state: HostState) -> Iterator[Step]:
    if waiting := proposals.waiting(state):
        first = waiting[0]
        if waiting[1:]:
            words = f"Read the {len(waiting)} waiting proposals in the report. To apply the first:"
        else:
            words = "A proposal waits for you. Read it in the report. To apply it:"
        yield Step(words, first.command or "")


def _for_cat_1(summary: Summary) -> Iterator[Step]:
    if names := [one.id for one in summary.open_requirements if one.category == "I"]:
        words = f"Open in CAT I: {some(names, 2)}. See why:"
        yield Step(words, shlex.join(["gemma-forge", "show", names[0]]))


def _for_check_errors(summary: Summary) -> Iterator[Step]:
    if rule_ids := list(summary.check_errors):
        words = f"The scanner could not check {text.count(len(rule_ids), 'rule')}. See why:"
        yield Step(words, shlex.join(["gemma-forge", "show", rule_ids[0]]))


def _for_site_values(
    summary: Summary, options: OptionsGiven, site_file: str, *, has_plan: bool
) -> Iterator[Step]:
    if not (keys := list(summary.needs_site)):
        return
    words = f"Set {some(keys, 2)} in {Path(site_file).name}."
    if site_file and has_plan:  # a plan holds only for the site file that it was made with
        yield Step(f"{words} Then plan anew:", _saving_a_plan(options, "NAME"))
    elif site_file:
        command = _again("rehearse" if options.dry_run else "remediate", options)
        yield Step(f"{words} Then run:", command)
    else:
        yield Step(f"Give {some(keys, 2)} in a site file. To write one:", "gemma-forge init")


def _for_evidence(summary: Summary) -> Iterator[Step]:
    yield Step("Write the report:", "gemma-forge report --output report.html")
    if summary.standard is Standard.STIG:
        words = "Write the evidence, with DISA's STIG.zip. Add --sign KEY to sign it:"
        yield Step(words, _PACKAGE)


def _resume(options: OptionsGiven, *, allow_reboot: bool) -> str:
    """Return the command that resumes a run, with the flags that --resume does not remember."""
    command = "gemma-forge remediate --resume"
    if allow_reboot:
        command += " --allow-reboot"
    return command if options.rehearsal else f"{command} --no-rehearsal"


def _saving_a_plan(options: OptionsGiven, name: str) -> str:
    """Return the command that saves a plan for the same rules, with a twin or without as before."""
    if options.rehearsal:
        return _again("rehearse", options, "--save-plan", name)
    return _again("remediate", options, "--dry-run", "--save-plan", name)


def _again(command: str, options: OptionsGiven, *more: str) -> str:
    """Return a command for the same rules, with or without a model as before."""
    words = ["gemma-forge", command]
    if options.mode is Mode.NO_MODEL:
        words.append("--no-model")
    if not options.rehearsal:
        words.append("--no-rehearsal")
    if options.approve:
        words.append("--approve")
    if options.planned or options.proposal:  # its rules were not a person's selection
        return shlex.join([*words, *more])
    selection = {
        "--rule": options.rules,
        "--stig-id": options.stig_ids,
        "--severity": options.severities,
        "--exclude": options.excluded,
    }
    words += [word for flag, values in selection.items() for one in values for word in (flag, one)]
    if options.drifted:
        words.append("--drifted")
    return shlex.join([*words, *more])
