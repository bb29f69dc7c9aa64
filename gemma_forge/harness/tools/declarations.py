"""A role's tools as a model is told of them."""

from typing import cast

from google.adk.models.llm_request import LlmRequest
from google.adk.tools.function_tool import FunctionTool

from gemma_forge.harness.tools import architect, auditor, worker
from gemma_forge.models import wire
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role

_TOOLS = {Role.ARCHITECT: architect.tools, Role.WORKER: worker.tools, Role.AUDITOR: auditor.tools}


def tools_of(role: Role) -> list[wire.Json]:
    """Only declared, so they need nothing to operate on."""
    request = LlmRequest()
    request.append_tools(list(map(FunctionTool, _TOOLS[role](cast(Operations, None)))))
    return wire.tools(request)
