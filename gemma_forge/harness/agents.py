"""Build each role as an ADK `LlmAgent` that takes one whole turn when the loop comes to it."""

import contextlib
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass

from google.adk.agents import InvocationContext, LlmAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.events import Event, EventActions
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from gemma_forge import text
from gemma_forge.harness import repeats
from gemma_forge.harness.briefing.templates import Templates, Wording
from gemma_forge.harness.request_writer import RequestWriter
from gemma_forge.harness.role_instructions import InstructionSet
from gemma_forge.harness.role_models import RoleModel
from gemma_forge.harness.tools.guard import GuardedTool, ToolFunction
from gemma_forge.harness.turns import Turns
from gemma_forge.models import vllm_llm
from gemma_forge.models.endpoint import ContextOverflowError
from gemma_forge.models.reply import REPLIES, Reply
from gemma_forge.record.enums import Activity, Actor
from gemma_forge.record.events import ModelAsked, ModelReplied, MoveForced
from gemma_forge.settings import Guidance, Role


@dataclass(frozen=True)
class RoleSetup:
    """The model, the instructions and the briefings' wording of each role."""

    models: Mapping[Role, RoleModel]
    instructions: InstructionSet
    own_templates: Templates
    guidance: Guidance | None  # None to go by the size of each role's model

    @property
    def wording(self) -> dict[Role, Wording]:
        return {
            role: Wording(role, self.guidance or model.usual_guidance, self.own_templates)
            for role, model in self.models.items()
        }


class RoleAgent(LlmAgent):
    """An agent that goes on until it has handed the work to the next one.

    A plain `LlmAgent` would end at its first reply without a call. This one is reminded and asked
    again, until it has decided or an interlock ends its turn.
    """

    turns: Turns

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event, None]:
        role, turns = Role(self.name), self.turns
        turns.expect(role)
        while turns.speaker is role:  # an Architect that was stuck gets a new turn
            turn = await turns.begin(role)
            yield text_event(ctx, self.name, turn.briefing, title=f"To the {role.title()}:")
            while turns.current is turn:
                async with contextlib.aclosing(super()._run_async_impl(ctx)) as events:
                    async for event in events:
                        turns.note_event(turn, event)
                        yield event
                await turns.after_speaking(turn)
        if turns.speaker is None:  # it has called `finish`, or an interlock has ended the run
            ending = EventActions(escalate=True)
            yield Event(invocation_id=ctx.invocation_id, author=self.name, actions=ending)


def agent(role: Role, tools: Sequence[ToolFunction], setup: RoleSetup, turns: Turns) -> RoleAgent:
    model = setup.models[role]
    writer = RequestWriter(role, model, setup.instructions[role].text, turns)
    callbacks = _Callbacks(role, model, writer, turns)
    return RoleAgent(
        name=role.value,
        turns=turns,
        model=model.llm,
        tools=[*(GuardedTool(function, role, turns) for function in tools), writer],
        generate_content_config=types.GenerateContentConfig(temperature=0),
        include_contents="none",
        disallow_transfer_to_parent=True,
        disallow_transfer_to_peers=True,
        before_model_callback=callbacks.before_model,
        after_model_callback=callbacks.after_model,
        on_model_error_callback=callbacks.on_model_error,
    )


def text_event(ctx: InvocationContext, author: str, words: str, title: str = "") -> Event:
    """Make an event that shows words to a person. ADK's page reads Markdown, so they are fenced."""
    shown = f"{title}\n{text.fenced(words)}".lstrip()
    content = types.Content(role="model", parts=[types.Part(text=shown)])
    return Event(invocation_id=ctx.invocation_id, author=author, content=content)


class _Callbacks:
    """What ADK calls around each request of one role. It calls any plugins first."""

    def __init__(self, role: Role, model: RoleModel, writer: RequestWriter, turns: Turns) -> None:
        self._actor = Actor(role)
        self._model = model
        self._writer = writer
        self._turns = turns
        self._record = turns.operations.record
        self._asked = 0.0

    def before_model(
        self, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> LlmResponse | None:
        """Record the request as it is sent, or make a forced move in the model's place."""
        if call := self._turns.forced_move():
            said = f"The {self._actor.title()} has no choice, so no model is asked: {call.name}."
            self._record.add(MoveForced(text=said, role=self._actor))
            return LlmResponse(content=types.ModelContent([types.Part(function_call=call)]))
        body = vllm_llm.question(self._model.llm, llm_request).body(self._model.server)
        self._record.add(ModelAsked(actor=self._actor, body=body))
        self._asked = time.monotonic()
        return None

    def after_model(
        self, callback_context: CallbackContext, llm_response: LlmResponse
    ) -> LlmResponse | None:
        """Record each of the model's replies, used or not. Drop one that repeats a failed fix."""
        self._record.spend(Activity.MODEL, time.monotonic() - self._asked)
        _remove_credentials(llm_response)
        is_dropped = self._turns.drops_as_repeat(llm_response.get_function_calls())
        replies = (llm_response.custom_metadata or {}).get(REPLIES, ())
        for reply in map(Reply.model_validate, replies):
            details = reply.model_dump(mode="json", exclude={"words"})
            details["error"] = reply.error or (repeats.WHY_UNUSED if is_dropped else None)
            self._record.add(ModelReplied(actor=self._actor, text=reply.words, **details))
        return LlmResponse() if is_dropped else None

    async def on_model_error(
        self, callback_context: CallbackContext, llm_request: LlmRequest, error: Exception
    ) -> LlmResponse | None:
        """Have a request that was too long asked again, shorter. Any other error ends the run."""
        if not (isinstance(error, ContextOverflowError) and await self._writer.shorten_next()):
            return None
        self._record.note(f"{error.cause} Asking again with a shorter briefing.")
        return LlmResponse()


def _remove_credentials(response: LlmResponse) -> None:
    """Remove any password or key that the model made up.

    It then reaches no host, no record and no later prompt.
    """
    for part in (response.content and response.content.parts) or ():
        part.text = part.text and text.without_credentials(part.text)
        if call := part.function_call:
            call.args = text.each_string(call.args, text.without_credentials)
    response.custom_metadata = text.each_string(response.custom_metadata, text.without_credentials)
