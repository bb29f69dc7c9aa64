"""Fit a turn into the model's context, however long the turn or the run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from google.adk.models.llm_request import LlmRequest
from google.genai import types

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.harness import role_instructions, role_models
from gemma_forge.harness.role_instructions import DEFAULT, InstructionSet
from gemma_forge.harness.role_models import RoleModel, Say, Servers
from gemma_forge.models import chat_format
from gemma_forge.models.server import Server
from gemma_forge.models.token_estimate import TEMPLATE_TOKENS
from gemma_forge.record.events import Instructions
from gemma_forge.settings import Settings

REMINDER_TOKENS = 100  # what the adapter adds when it asks again
LAST_RESULT_TOKENS = 600
TOOLS_TOKENS = 450
ROOM_FOR_TRIES = 2500  # tokens for all of the Worker's tools and a briefing
USUAL_BRIEFING = 2000
SHORTEST_BRIEFING = 150
SHRINK = 0.7


def said_by_user(words: str) -> types.Content:
    return types.Content(role="user", parts=[types.Part(text=words)])


async def fitting_instructions(
    folder: Path | None, settings: Settings, servers: Servers, warn: Say
) -> InstructionSet:
    """Load each role's instructions, and refuse any that leave no room for a briefing."""
    instructions = role_instructions.load(folder, settings, warn)
    for role, server in servers.items():
        await _check_room(instructions[role], server, thinking=settings.model_for(role).thinking)
    return instructions


async def _check_room(instructions: Instructions, server: Server | None, *, thinking: bool) -> None:
    """Refuse a user's instructions that are too long for the model's context.

    An embedded server has not started yet, so for that the tokens are estimated.
    """
    if instructions.source == DEFAULT:
        return
    counted = await server.count_text(instructions.text) if server else None
    size = counted or text.count_tokens(instructions.text)
    context, reply = role_models.sizes(server, thinking=thinking)
    rest = context - reply - TEMPLATE_TOKENS - REMINDER_TOKENS - TOOLS_TOKENS
    if size > (room := rest - min(rest // 3, USUAL_BRIEFING)):
        raise UsageError(
            f"{instructions.source} leaves no room for a briefing: it takes about {size:,} tokens "
            f"of a context of {context:,}.",
            f"Shorten it to {room:,} tokens.",
        )


class Window:
    """Keeps one role's requests within the room that its model has for a prompt."""

    def __init__(self, model: RoleModel) -> None:
        self._model = model
        self._room = model.prompt_tokens - REMINDER_TOKENS
        self._last_size = 0
        self._is_shortest = False

    async def fill(
        self, request: LlmRequest, briefing: str, exchanges: Sequence[types.Content]
    ) -> None:
        """Put the fullest version of the turn that fits into the request, or else the shortest."""
        self._is_shortest = False
        for contents in _versions(briefing, exchanges):
            request.contents = contents
            self._last_size = await self._size(request)
            if self._last_size <= self._room:
                return
        self._is_shortest = True

    def has_room_for_tries(self, instructions: str) -> bool:
        """Tell whether the Worker's optional tools fit beside its instructions and a briefing."""
        return self._room - text.count_tokens(instructions) >= ROOM_FOR_TRIES

    def shrink(self) -> bool:
        """Make less room after the server has refused a request as too long.

        Return False if that request was already the shortest possible.
        """
        self._room = int(min(self._room, self._last_size) * SHRINK)
        return not self._is_shortest

    async def _size(self, request: LlmRequest) -> int:
        messages, tools = chat_format.messages(request), chat_format.tools(request)
        server, llm = self._model.server, self._model.llm
        body = server.request(messages, tools, llm.max_tokens, thinking=llm.thinking)
        return await server.count_prompt(body) or server.estimate_prompt(body)


def _versions(briefing: str, exchanges: Sequence[types.Content]) -> Iterator[list[types.Content]]:
    """Yield ever shorter versions of a turn.

    First the turn's oldest replies are left out, with their results. Then the briefing shrinks.
    """
    starts = [index for index, content in enumerate(exchanges) if content.role == "model"]
    for start in starts or [0]:
        yield [said_by_user(briefing), *exchanges[start:]]
    # Even the newest reply is too large to repeat, so only what came of it is told.
    results = [
        chat_format.result_text(part.function_response)
        if part.function_response
        else part.text or ""
        for content in exchanges[-1:]
        for part in content.parts or ()
    ]
    if results:
        last = text.shorten(text.neutralise("\n".join(results)), LAST_RESULT_TOKENS)
        briefing = f"{briefing}\nWhat came of your last reply:\n{last}"
        yield [said_by_user(briefing)]
    while (size := int(text.count_tokens(briefing) * SHRINK)) >= SHORTEST_BRIEFING:
        briefing = text.shorten(briefing, size)  # this keeps the end, which names the next call
        yield [said_by_user(briefing)]
