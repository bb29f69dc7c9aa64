"""Choose the tool that the Worker should call next.

The choice depends on the kind of check that fails and on the kind of file, never on a rule's id.
"""

import re

from gemma_forge.on_host.daemons.common.registry import format_of
from gemma_forge.protocol.messages.inspection import FoundLine
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.remediation.edits import registry
from gemma_forge.remediation.edits.edit import TypedEdit
from gemma_forge.remediation.edits.of_system import set_port
from gemma_forge.remediation.edits.of_text import add_line, remove_line, replace_line, set_option
from gemma_forge.remediation.operations import Operations
from gemma_forge.scap.oval.conditions import Condition, Subject
from gemma_forge.scap.oval.patterns import ANY

EXPLAIN = "Call explain_failure."
VENDOR_FIX = "Call apply_vendor_fix."
GIVE_UP = "Call give_up, and say why."
OWN_SCRIPT = "Call apply_fix with a script of your own, or inspect_host."
SCRIPT = "Call try_fix with the bash commands to run."


def has_ready_fix(operations: Operations) -> bool:
    """Tell whether any selected rule has a fix that the Worker need not write."""
    return any(operations.worklist[r].ready_fix for r in operations.expect_assignment().rule_ids)


def must_give_up(operations: Operations) -> bool:
    """Tell whether no script of the Worker's is allowed or worth trying for the selected rules."""
    worklist, task = operations.worklist, operations.task_in_hand()
    left = (worklist.tries_left(worklist[r]) for r in operations.expect_assignment().rule_ids)
    return not all(left) or bool(task.state.obstacle and task.own_tries)


def next_fix(operations: Operations, *, has_tries: bool, repeats: int = 0) -> str:
    """Return the sentence that names the Worker's next call.

    A small model tends to repeat itself. So each failure, and each of the `repeats` (calls that
    were refused as repetitions), moves on to the next tool that might work.
    """
    task, found = operations.task_in_hand(), operations.expect_assignment().draft.diagnosis
    if has_ready_fix(operations):
        return VENDOR_FIX
    if must_give_up(operations):
        return GIVE_UP
    if not (has_tries and found):
        return OWN_SCRIPT
    key = task.state.selection.wants_key
    is_open_ended = any(ANY in condition.line for condition in found.unmet.nearest)
    if key and is_open_ended and not task.own_tries:
        return f"Only the site knows the value. Call ask_site for {key}."
    known = cures(found)
    return known[(task.failures_in_a_row + repeats) % len(known)]


def cures(found: Diagnosis) -> list[str]:
    """List the calls that could close the rule, as sentences, the likeliest first."""
    first, line = next(iter(found.unmet.nearest), None), found.overriding_line
    if line and not (first and first.subject in (Subject.PACKAGE, Subject.FORBIDDEN_LINE)):
        return [*_of_override(line), SCRIPT]
    if not first:
        is_harmful = not (found.fault or found.override)  # it passes, and yet was not kept
        if is_harmful:
            return [f"Call {set_port.name} for a port that the app needs.", SCRIPT]
        return [SCRIPT]
    if edit := registry.edit_that_cures(first.subject):
        return [f"Call {edit.name}.", SCRIPT]
    if first.subject is Subject.KERNEL:
        return [f"Call {set_option.name} on a file in /etc/sysctl.d.", SCRIPT]
    return [*_of_lines(first, found), SCRIPT]


def _of_override(line: FoundLine) -> list[str]:
    """List the calls that could change or remove a line that overrides the rule's setting."""
    kind = format_of(line.path)
    is_option = "=" in line.text if kind.inline else not kind.is_a_list(line.text.split()[0])
    tools: list[TypedEdit[...]]
    tools = [set_option, replace_line, remove_line] if is_option else [replace_line, remove_line]
    return [_on(tool, line.path) for tool in tools]


def _of_lines(condition: Condition, found: Diagnosis) -> list[str]:
    """List the calls that could make a file's lines meet the condition."""
    path, line, kind = condition.path, condition.line, format_of(condition.path)
    own = [one.text for one in found.lines if one.path == path]
    if condition.subject is Subject.FORBIDDEN_LINE:
        removal, how = _on(remove_line, path), ", with exactly that text as old and an empty new"
        offending = (one.text for one in condition.offenders if one.path == path)
        is_part = line and not any(one.startswith(line) for one in offending)
        return [_on(replace_line, path, how), removal] if is_part else [removal]
    if not line or ANY in line:
        how = ", and change a line that is there"
        return [_on(replace_line, path, how)] if own or condition.offenders else []
    name = re.split(r"[\s=]", line.strip())[0]
    is_set = condition.subject is Subject.WRONG_LINE or any(one.startswith(name) for one in own)
    tools: list[TypedEdit[...]]
    if kind.is_a_list(name):
        is_wrong = condition.subject is Subject.WRONG_LINE
        tools = [replace_line, add_line] if is_wrong else [add_line, replace_line]
    else:
        tools = [set_option, replace_line] if is_set else [add_line, set_option]
    return [_on(tool, path) for tool in tools]


def _on(edit: TypedEdit[...], path: str, more: str = "") -> str:
    """Word a call on a file, and name the file only if its path is harmless.

    The path comes from the host, and this sentence is not marked as host output.
    """
    where = f" on {path}" if re.fullmatch(r"/[\w./@+-]{1,100}", path) else ""
    return f"Call {edit.name}{where}{more}."
