"""Declare a role's tools without a run, for `eval`."""

from typing import cast

from google.adk.models.llm_request import LlmRequest
from google.adk.tools.function_tool import FunctionTool

from gemma_forge.harness.tools import architect, auditor, worker
from gemma_forge.models import chat_format
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role


def tools_of(role: Role) -> list[chat_format.Json]:
    """Return the declarations of a role's tools, as a run sends them to the model."""
    operations = cast(Operations, None)  # the tools are never called, so they need no run
    functions = {
        Role.ARCHITECT: architect.tools(operations),
        Role.WORKER: worker.tools(operations, next_call=lambda: ""),
        Role.AUDITOR: auditor.tools(operations),
    }
    request = LlmRequest()
    request.append_tools([FunctionTool(function) for function in functions[role]])
    return chat_format.tools(request)
