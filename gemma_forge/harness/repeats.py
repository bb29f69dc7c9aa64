"""Recognise a reply that repeats a failed call, so that the model is sampled again at once.

Such a reply never joins the conversation. A refusal would leave it there, and a small model that
has read a call twice writes it a third time.
"""

import contextlib
from collections.abc import Sequence

from google.genai import types

from gemma_forge.errors import RefusalError
from gemma_forge.remediation.edits.registry import typed_edits
from gemma_forge.remediation.operations import Operations

MOST_RESAMPLES = 2  # for one decision; the last goes without the repeated edit's tool
WHY_UNUSED = "it repeats a fix that has failed"


def repeated_tool(calls: Sequence[types.FunctionCall], operations: Operations) -> str | None:
    """Name the tool of the first call that would be refused as a repeat, if there is one."""
    return next((call.name for call in calls if _is_repeat(call, operations)), None)


def without_failed_scripts(
    exchanges: Sequence[types.Content], operations: Operations
) -> list[types.Content]:
    """Leave the failed scripts and their results out of a turn.

    A small model copies a script that it can see, however widely it is sampled.
    """
    hidden = set()
    for index, content in enumerate(exchanges):
        calls = (part.function_call for part in content.parts or () if part.function_call)
        if any(call.name == "apply_fix" and _is_repeat(call, operations) for call in calls):
            hidden |= {index, index + 1}
    return [content for index, content in enumerate(exchanges) if index not in hidden]


def _is_repeat(call: types.FunctionCall, operations: Operations) -> bool:
    arguments = call.args or {}
    if not operations.assignment:
        return False
    if call.name == "apply_fix":
        return operations.is_repeat(arguments["fix_script"])
    for edit in (edit for edit in typed_edits() if edit.name == call.name):
        with contextlib.suppress(RefusalError):  # its tool will say what is wrong
            return operations.is_repeat(edit(**arguments))
    return False
