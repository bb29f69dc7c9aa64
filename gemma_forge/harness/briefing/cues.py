"""Choose the tool that the Worker should call next.

The choice depends on the kind of check that fails and on the kind of file, never on a rule's id.
"""

import re

from gemma_forge.harness.briefing.templates import Cue
from gemma_forge.on_host.daemons.common.registry import format_of
from gemma_forge.protocol.messages.inspection import FoundLine
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.remediation.edits import registry
from gemma_forge.remediation.edits.edit import TypedEdit
from gemma_forge.remediation.edits.of_system import grant_access
from gemma_forge.remediation.edits.of_text import (
    add_line,
    is_editable,
    remove_line,
    replace_line,
    set_option,
)
from gemma_forge.remediation.operations import Operations
from gemma_forge.scap.oval.conditions import Condition, Subject
from gemma_forge.scap.oval.patterns import ANY

DOUBT_AFTER = 3  # after so many failures in a row, the cue suggests giving up
COMMANDS = Cue("commands")
OPEN_PORT = Cue("open_port")
_OPTION = re.compile(r"[\w$][\w./-]*(\s*=|\s+\S+$)")  # a name and a value, and no row of a table


def next_fix(operations: Operations, *, has_tries: bool, repeats: int = 0) -> Cue:
    """Choose the cue for the Worker's next fix.

    A small model tends to repeat itself. So each failure, and each of the `repeats` (calls that
    were refused as repetitions), moves on to the next tool that might work. It never goes back to
    one that has failed.
    """
    task, draft = operations.task_in_hand(), operations.expect_assignment().draft
    found = draft.diagnosis
    if cue := _without_a_script(operations):
        return cue
    if not (has_tries and found):
        return Cue("own_script")
    if found.workloads and operations.awaits_account_of_harm():
        return Cue("explain_harm")
    key = task.state.selection.wants_key
    is_open_ended = any(ANY in condition.line for condition in found.unmet.nearest)
    if key and is_open_ended and not task.own_tries:
        return Cue("ask_site", {"key": key})
    known = _grants(found) or [*_mends(found), *cures(found)]
    if not draft.edits:  # only a new service of the Worker's can lack a port
        known = [cue for cue in known if cue != OPEN_PORT]
    return known[min(task.failures_in_a_row + repeats, len(known) - 1)]


def after_failure(operations: Operations) -> Cue:
    """Choose the cue that follows a failure. `give_up` takes a reason, so it needs no other."""
    if cue := _without_a_script(operations):
        return cue
    if operations.task_in_hand().failures_in_a_row < DOUBT_AFTER:
        return Cue("explain")
    is_budget_the_users = bool(operations.record.run.options.tries)
    return Cue("explain_or_give_up" if is_budget_the_users else "many_failures")


def _without_a_script(operations: Operations) -> Cue | None:
    """Return the cue if no script of the Worker's is needed, allowed or worth trying."""
    worklist, task = operations.worklist, operations.task_in_hand()
    tasks = [worklist[rule_id] for rule_id in operations.expect_assignment().rule_ids]
    if any(one.ready_fix for one in tasks):
        return Cue("ready_fix")
    if task.state.obstacle and task.own_tries:
        return Cue("obstacle", {"obstacle": task.state.obstacle})
    return None if all(map(worklist.tries_left, tasks)) else Cue("last_try")


def _grants(found: Diagnosis) -> list[Cue]:
    """List the calls for a workload that a new mode or owner has shut out.

    The plain cure is not among them, since that is what broke the workload.
    """
    of_access = [c for c in found.unmet.nearest if c.subject in (Subject.MODE, Subject.OWNER)]
    if not (found.workloads and of_access):
        return []
    paths = [offender.file for offender in of_access[0].offenders]
    grant = _on(grant_access, paths[0] if len(paths) == 1 else "", "grant")
    return [grant, *_mends(found), COMMANDS]


def _mends(found: Diagnosis) -> list[Cue]:
    """List the edits that could let a broken workload live with the rule's fix."""
    source = next(iter(found.workloads.values()), None)
    if not (source and source.lines):
        return []
    path = source.lines[-1].path  # of a script, if the job or the unit calls one
    return [_on(replace_line, path, "mend"), _on(add_line, path, "mend")]


def cures(found: Diagnosis) -> list[Cue]:
    """List the calls that could close the rule, the likeliest first."""
    first, line = next(iter(found.unmet.nearest), None), found.overriding_line
    if line and not (first and first.subject in (Subject.PACKAGE, Subject.FORBIDDEN_LINE)):
        return [*_of_override(line), COMMANDS]
    if not first:
        is_harmful = not (found.fault or found.override)  # it passes, and yet was not kept
        return [OPEN_PORT, COMMANDS] if is_harmful else [COMMANDS]
    if edit := registry.edit_that_cures(first.subject):
        return [_on(edit, ""), COMMANDS]
    if first.subject is Subject.KERNEL:
        return [Cue("sysctl"), COMMANDS]
    return [*_of_lines(first, found), COMMANDS]


def _of_override(line: FoundLine) -> list[Cue]:
    """List the calls that could change or remove a line that overrides the rule's setting."""
    if not is_editable(line.path):
        return []
    kind = format_of(line.path)
    is_option = "=" in line.text
    if not kind.inline:
        is_option = bool(_OPTION.match(line.text)) and not kind.is_a_list(line.text.split()[0])
    tools: list[TypedEdit[...]]
    tools = [set_option, replace_line, remove_line] if is_option else [replace_line, remove_line]
    return [_on(tool, line.path) for tool in tools]


def _of_lines(condition: Condition, found: Diagnosis) -> list[Cue]:
    """List the calls that could make a file's lines meet the condition."""
    path, line, kind = condition.path, condition.line, format_of(condition.path)
    if not is_editable(path):
        return []
    own = [one.text for one in found.lines if one.path == path]
    if condition.subject is Subject.FORBIDDEN_LINE:
        removal = _on(remove_line, path)
        offending = (one.text for one in condition.offenders if one.path == path)
        is_part = line and not any(one.startswith(line) for one in offending)
        if not is_part:
            return [removal]
        return [_on(replace_line, path, "cut_text", text=line), removal]  # the check's own words
    if not line or ANY in line:
        return [_on(replace_line, path, "change_a_line")] if own or condition.offenders else []
    name = re.split(r"[\s=]", line.strip())[0]
    is_set = condition.subject is Subject.WRONG_LINE or any(one.startswith(name) for one in own)
    tools: list[TypedEdit[...]]
    if kind.is_a_list(name):
        is_wrong = condition.subject is Subject.WRONG_LINE
        tools = [replace_line, add_line] if is_wrong else [add_line, replace_line]
    else:
        tools = [set_option, replace_line] if is_set else [add_line, set_option]
    return [_on(tool, path) for tool in tools]


def _on(edit: TypedEdit[...], path: str, block: str = "edit", **values: str) -> Cue:
    """Make the cue for an edit of a file, and name the file only if its path is harmless.

    The path comes from the host, and a cue is not marked as host output.
    """
    is_plain = re.fullmatch(r"/[\w./@+-]{1,100}", path)
    return Cue(block, {"tool": edit.name, "path": path if is_plain else "", **values})
