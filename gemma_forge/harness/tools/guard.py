"""Wrap every tool call, so that calls run one at a time, in their turn, and are recorded."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext

from gemma_forge.errors import RefusalError
from gemma_forge.harness.turns import Turns
from gemma_forge.record.enums import Actor
from gemma_forge.record.events import ToolAnswered, ToolCalled, ToolRefused
from gemma_forge.settings import Role

ToolFunction = Callable[..., Awaitable[str]]


class GuardedTool(FunctionTool):
    """A tool whose refusal becomes its result, and which ends the agent's turn when that is due."""

    def __init__(self, function: ToolFunction, role: Role, turns: Turns) -> None:
        super().__init__(function)
        self._role = role
        self._turns = turns

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> str:
        actor, operations = Actor(self._role), self._turns.operations
        # ADK runs the calls of one reply concurrently.
        async with self._turns.tool_lock:
            operations.record.add(ToolCalled(actor=actor, text=self.name, arguments=args))
            try:
                result = await self._call(args, tool_context)
                operations.record.add(ToolAnswered(actor=actor, text=self.name, result=result))
                self._turns.note_call(self._role)
            except RefusalError as refusal:
                self._turns.note_refusal(refusal)
                result = f"Refused: {refusal}"
                if self._turns.speaker is self._role:
                    result = f"{result}\n{self._turns.next_call(self._role)}".strip()
                said = f"{self.name}: {refusal}"
                operations.record.add(ToolRefused(actor=actor, text=said, result=result))
        if not self._turns.goes_on(self._role):
            tool_context.actions.skip_summarization = True  # ADK asks the model no more
        return result

    async def _call(self, args: dict[str, Any], tool_context: ToolContext) -> str:
        if self._turns.speaker is not self._role:
            raise RefusalError("Your turn is over.")
        result = await super().run_async(args=args, tool_context=tool_context)
        if not isinstance(result, str):  # ADK has refused the arguments
            raise RefusalError(result["error"])
        return result
