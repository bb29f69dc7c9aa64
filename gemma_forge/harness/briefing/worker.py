"""What the Worker is told: the rule, what was tried, and what the check still wants."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from gemma_forge.harness.briefing import architect, cues
from gemma_forge.harness.briefing.common import harm, join, left_out, what_changed, why_it_failed
from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.protocol.fix import BLAMED_LINE
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.wording import some
from gemma_forge.record.blame import local_obstacle
from gemma_forge.record.change import Change, FixRun, State
from gemma_forge.record.change_text import fix_label, why_not_closed
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.planning.task import MOST_ATTEMPTS, Task
from gemma_forge.remediation.worker_scripts import TryResult
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.oval.conditions import Offender, Subject, Way
from gemma_forge.text import as_output, count, shorten

DETAILED = 2  # rules that the Worker gets in full
RECENT = 2  # attempts told in full
MOST_OFFENDERS = 12
SCRIPT_LINES = 10  # lines shown of a vendor's fix, around the one that failed


async def assignment(operations: Operations, wording: Wording) -> str:
    """Tell the Worker which rules were selected, with the plan and what keeps them open."""
    selected = operations.expect_assignment()
    tasks = [operations.worklist[rule_id] for rule_id in selected.rule_ids]
    unfixable = [task for task in tasks if not task.ready_fix]
    ports = ""
    if any(map(_concerns_the_network, unfixable)):
        with contextlib.suppress(HelperError):
            ports = as_output(await operations.reachable_ports(), 900)
    rules = [_rule(task, await operations.diagnose(task)) for task in unfixable[1:DETAILED]]
    if unfixable or (len(tasks) == 1 and tasks[0].own_failures):
        rules.append(_rule(operations.task_in_hand(), await operations.diagnosis_of_draft()))
    reverted = [c for task in tasks for c in task.attempts if c.state is State.REVERTED]
    latest = max(reverted, key=lambda change: change.number, default=None)
    proved = sum(bool(task.ready_fix and task.ready_fix.proved_in) for task in tasks)
    is_brief = len(tasks) == 1 and not rules  # the details can wait until the ready fix has failed
    return wording.message(
        "assignment",
        selected=len(tasks),
        names=some(selected.rule_ids, 3),
        last_revert=join(architect.retell(latest)[:2]) if latest else "",
        plan="" if selected.plan.strip() in selected.rule_ids else shorten(selected.plan, 250),
        ports=ports,
        rules=rules,
        titles=[{"id": tasks[0].rule.id, "title": tasks[0].rule.title}] if is_brief else [],
        ready=len(tasks) - len(unfixable),
        proved=count(proved, "rule") if proved else "",
    )


def _concerns_the_network(task: Task) -> bool:
    """Tell whether the rule is about the firewall, or an earlier try changed the network."""
    seen = [
        change.evidence.differences for change in task.state.tries if change.evidence.differences
    ]
    return "firewall" in task.rule.id or any(d.firewall or d.network for d in seen)


def _rule(task: Task, found: Diagnosis) -> dict[str, str | None]:
    """Describe one rule, its required values, the earlier attempts at it, and why it is open."""
    rule, how = task.rule, _fix_text(task.rule)
    unsaid = {name: v for name, v in rule.values.items() if v not in how and v[0] != "^"}
    older = (
        join([f"Attempt: {shorten(why_not_closed(c, rule.id), 60)}", _explanation(c, task)])
        for c in task.state.tries[-MOST_ATTEMPTS:-RECENT]
    )
    recent = (line for change in task.state.tries[-RECENT:] for line in _attempt(change, task))
    return {
        "id": rule.id,
        "title": rule.title,
        "how": shorten(how, 900),
        "required_values": shorten(", ".join(f"{name}={v}" for name, v in unsaid.items()), 200),
        "missing_key": task.state.selection.wants_key,
        "left_out": left_out(task.left_out, 300),
        "attempts": join([*older, *recent]),
        "exceptions": some(task.state.exceptions, 8) if task.state.exceptions else "",
        "caution": task.state.obstacle,
        "why_open": findings(found),
        "in_use": as_output(task.state.selection.in_use, 200)
        if task.state.selection.in_use
        else "",
        "workloads": _workloads(found),
    }


def _workloads(found: Diagnosis) -> str:
    """Quote the broken workloads' lines, and name their accounts that can be denied something."""
    rows = []
    for name, source in found.workloads.items():
        if others := [account for account in source.accounts if account != "root"]:
            rows.append(f"{name} runs as {' and '.join(others)}.")
        rows += _by_file([Offender(line.text, line.path) for line in source.lines], "has")
    return as_output(join(rows), 700) if rows else ""


def _fix_text(rule: Rule) -> str:
    """Return the rule's instructions, without passages that only repeat a long example.

    The content often gives the same example again for another set-up of the host.
    """
    examples = [" ".join(words) for one in rule.examples if len(words := one.split()) > 5]
    told = rule.fix_text or rule.description
    for example in examples:
        head, found, tail = told.partition(example)
        while found and example in tail:
            between, _, rest = tail.partition(example)
            ends = [between.rfind(other) + len(other) for other in examples if other in between]
            tail = between[: max(ends, default=0)] + rest
        told = head + found + tail
    return told


def _attempt(change: Change, task: Task) -> list[str]:
    """Tell in full how one earlier attempt at the rule failed."""
    rule_id, run = task.rule.id, change.run_for(task.rule.id)
    if change.verdict.left_out:
        return _left_out_attempt(change, task)
    if change.script and change.script.is_typed:
        said = f"Attempt: {shorten(change.script.summary, 200)}. {why_it_failed(change, 300)}"
        return [said, _explanation(change, task)]
    in_the_way = _in_the_way(change, rule_id)
    return [
        f"Attempt: the {fix_label(change, rule_id)} was not kept."
        if in_the_way and not change.script
        else f"Attempt: {shorten(why_not_closed(change, rule_id), 250)}",
        harm(change, 120),
        what_changed(change) if change.harm else "",
        _script(change, rule_id, run) if run else "",
        as_output(run.output, 200) if run and run.output and not in_the_way else "",
        in_the_way,
        _explanation(change, task),
    ]


def _left_out_attempt(change: Change, task: Task) -> list[str]:
    """Tell of a script that failed on the twin. A ready fix that did is told with its rule."""
    if not change.script:
        return []
    return [
        f"Attempt: {shorten(change.script.summary, 200)}.",
        "" if change.script.is_typed else f"Its script:\n{shorten(change.script.fix, 300)}",
        left_out([change.verdict.reason], 300),
        _explanation(change, task),
    ]


def _explanation(change: Change, task: Task) -> str:
    """Quote the Worker's explanation of a failure, if it gave that in this run."""
    is_own = change.verdict.explanation and change in task.attempts
    return f"You said: {shorten(change.verdict.explanation, 100)}" if is_own else ""


def _script(change: Change, rule_id: str, run: FixRun) -> str:
    """Show a model's script, a short packaged fix, or the lines around the one that bash blamed.

    No other part of a script is shown, since a small model copies it and runs it as it is.
    """
    if change.source_of(rule_id).is_by_model:
        return f"Its script:\n{shorten(run.script, 300)}"
    rows = list(enumerate(run.script.splitlines(), 1))
    rows = [(n, row.strip()) for n, row in rows if not re.match(r"\s*(#|$)", row)]
    blamed = BLAMED_LINE.search(run.output)
    rows = rows if blamed else [row for row in rows if not _is_frame(row[1])]
    end = sum(n <= int(blamed[1]) for n, _ in rows) + 2 if blamed else len(rows)
    shown = [row for _, row in rows[:end][-SCRIPT_LINES:]]
    told = shorten(join(shown), 350)
    if told == join(row for _, row in rows):
        return f"Its script:\n{told}"
    return f"Part of its script:\n{told}" if blamed else ""


def _is_frame(row: str) -> bool:
    """Tell whether a line belongs to the platform test that the content wraps each fix in."""
    return row in ("else", "fi", "done") or bool(re.search("rpm --quiet -q|not applicable", row))


def _in_the_way(change: Change, rule_id: str) -> str:
    """Tell which local setting kept a fix from being kept.

    This quotes the lines that the fix would have removed, so that the Worker can make an exact
    edit.
    """
    if not (local_obstacle(change, rule_id) and (run := change.run_for(rule_id))):
        return ""
    said = [f"it {effect}" for effect in run.overreach] or [change.evidence.overridden[rule_id]]
    return f"What stood in its way. {as_output(join(said), 400)}"


def findings(found: Diagnosis) -> str:
    """Tell why a rule is open: first the files' lines as they are, then what the check wants."""
    offenders = {o for way in found.unmet.ways for condition in way for o in condition.offenders}
    shown = (Offender(" ".join(line.text.split()), line.path) for line in found.lines)
    lines = [line for line in shown if line not in offenders]
    rows = [found.fault, *_by_file(lines, "has")]
    ways = found.unmet.ways
    for way, word in zip(ways, ("Either:", "Or:"), strict=False):
        if len(ways) > 1:
            rows.append(word)
        rows += _needs(way)
    if found.override:
        rows.append(f"Not in force: {found.override}")
    return f"Why the rule is open. {as_output(join(rows), 1500)}" if any(rows) else ""


def _by_file(offenders: Sequence[Offender], verb: str) -> Iterator[str]:
    """List lines under their file's name, with no prefix, since a small model copies whole rows."""
    last_path = ""
    for one in offenders:
        if one.path and one.path != last_path:
            yield f"{one.path} {verb}:"
        last_path = one.path
        yield one.text if one.path else f"Wrong: {one.text}"


def _needs(way: Way) -> Iterator[str]:
    """Word the conditions of one way to pass. Missing lines are grouped by their file."""
    last_header = ""
    for condition in way:
        if condition.subject is Subject.MISSING_LINE and condition.line:
            order = ", in this order" if "\n" in condition.line else ""
            header = f"{condition.path} lacks{order}:"
            if header != last_header:
                yield header
            yield condition.line
            last_header = header
            continue
        last_header = ""
        yield from _by_file(condition.offenders[:MOST_OFFENDERS], "has this, which is wrong")
        if len(condition.offenders) > MOST_OFFENDERS:
            yield f"({len(condition.offenders) - MOST_OFFENDERS} more)"
        yield shorten(condition.need[0].upper() + condition.need[1:], 250)


def after_script(change: Change, operations: Operations, wording: Wording) -> str:
    """Tell the Worker what came of a script that it gave to `apply_fix`."""
    if change.proposal:
        return wording.message("proposed")
    if change.verdict.left_out:
        return _after_left_out(change, operations, wording)
    printed = "".join(run.output for run in change.evidence.distinct_runs)
    output, reason = as_output(printed, 400), change.verdict.reason
    if change.state is State.OPEN:
        return wording.message("script_ran", output=output)
    if change.state is not State.FAILED:
        return wording.message("script_was_reverted", reason=reason, output=output)
    cue = wording.cue(cues.after_failure(operations))
    return wording.message("script_failed", reason=reason, output=output, cue=cue)


def after_try(tried: TryResult, operations: Operations, wording: Wording) -> str:
    """Tell the Worker how its try went."""
    change = tried.change
    if change.proposal:
        return wording.message("proposed")
    if change.verdict.helped and tried.found:
        return _after_a_step(change, tried.found, operations, wording)
    if change.verdict.left_out:
        return _after_left_out(change, operations, wording)
    if change.state is State.OPEN:
        return wording.message("try_passed")
    draft = operations.expect_assignment().draft.diagnosis
    is_news = tried.found and draft and findings(tried.found) != findings(draft)
    return wording.message(
        "try_failed",
        reason=why_it_failed(change, 400),
        why_open=findings(tried.found) if tried.found and is_news and not change.harm else "",
        cue=wording.cue(cues.after_failure(operations)),
    )


def _after_a_step(
    change: Change, found: Diagnosis, operations: Operations, wording: Wording
) -> str:
    """Tell of an edit that was not enough, and that the next one adds to."""
    cue = wording.cue(cues.next_fix(operations, has_tries=True))
    if change.verdict.left_out:
        return wording.message("try_waits", reason=left_out([change.verdict.reason], 400), cue=cue)
    return wording.message("try_helped", harm=harm(change, 200), why_open=findings(found), cue=cue)


def _after_left_out(change: Change, operations: Operations, wording: Wording) -> str:
    reason, cue = left_out([change.verdict.reason], 400), cues.after_failure(operations)
    found = operations.expect_assignment().draft.diagnosis
    left_out_fixes = operations.task_in_hand().state.selection.left_out.values()
    is_first_harm = sum(bool(fix.broken) for fix in left_out_fixes) == 1
    is_news = found and is_first_harm and not change.evidence.overreach
    workloads = _workloads(found) if found and is_news else ""
    return wording.message(
        "failed_on_the_twin", reason=reason, workloads=workloads, cue=wording.cue(cue)
    )
