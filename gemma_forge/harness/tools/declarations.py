"""Declare a role's tools without a run, for `eval` and for ADK's picture of the loop."""

from typing import cast

from google.adk.models.llm_request import LlmRequest
from google.adk.tools.function_tool import FunctionTool

from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.harness.tools import architect, auditor, worker
from gemma_forge.harness.tools.guard import ToolFunction
from gemma_forge.models import chat_format
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role


def functions_of(role: Role) -> list[ToolFunction]:
    """Return a role's tools. They have no run, so they cannot be called."""
    operations, wording = cast(Operations, None), Wording(role)
    return {
        Role.ARCHITECT: architect.tools(operations, wording),
        Role.WORKER: worker.tools(operations, wording, next_call=lambda: ""),
        Role.AUDITOR: auditor.tools(operations, wording),
    }[role]


def tools_of(role: Role) -> list[chat_format.Json]:
    """Return the declarations of a role's tools, as a run sends them to the model."""
    request = LlmRequest()
    request.append_tools([FunctionTool(function) for function in functions_of(role)])
    return chat_format.tools(request)
