"""Build each role as an ADK `LlmAgent`, and control what it is shown in each request."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from google.adk.agents import LlmAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from gemma_forge import text
from gemma_forge.harness import context
from gemma_forge.harness.briefing import architect
from gemma_forge.harness.briefing.turn import opening
from gemma_forge.harness.role_instructions import InstructionSet
from gemma_forge.harness.role_models import RoleModel
from gemma_forge.harness.tools import worker
from gemma_forge.harness.tools.guard import GuardedTool, ToolFunction
from gemma_forge.harness.turns import Turn, Turns
from gemma_forge.models import chat_format, vllm_llm
from gemma_forge.models.endpoint import ContextOverflowError
from gemma_forge.models.reply import REPLIES, Reply
from gemma_forge.models.server import ServerKind
from gemma_forge.record.enums import Activity, Actor
from gemma_forge.record.events import ModelAsked, ModelReplied
from gemma_forge.settings import Role

_PASS = types.Content(role="model", parts=[types.Part(text="(passes)")])


@dataclass(frozen=True)
class RoleSetup:
    """The model and the instructions of each role."""

    models: Mapping[Role, RoleModel]
    instructions: InstructionSet


def agent(role: Role, tools: Sequence[ToolFunction], setup: RoleSetup, turns: Turns) -> LlmAgent:
    callbacks = RoleCallbacks(role, setup, turns)
    return LlmAgent(
        name=role.value,
        model=setup.models[role].llm,
        # A function, because ADK would treat braces in a string as variables.
        instruction=lambda _: setup.instructions[role].text,
        tools=[GuardedTool(function, role, turns) for function in tools],
        generate_content_config=types.GenerateContentConfig(temperature=0),
        include_contents="none",
        disallow_transfer_to_parent=True,
        disallow_transfer_to_peers=True,
        before_agent_callback=callbacks.before_agent,
        before_model_callback=callbacks.before_model,
        after_model_callback=callbacks.after_model,
        on_model_error_callback=callbacks.on_model_error,
        after_agent_callback=callbacks.after_agent,
    )


class RoleCallbacks:
    """The functions that ADK calls before and after a role's turn and each of its requests."""

    def __init__(self, role: Role, setup: RoleSetup, turns: Turns) -> None:
        model = setup.models[role]
        self._role = role
        self._instructions = setup.instructions[role].text
        self._server, self._llm = model.server, model.llm
        self._window = context.Window(model)
        self._turns = turns
        self._operations = turns.operations
        self._asked = 0.0
        self._check_room_for_tries()

    @property
    def _turn(self) -> Turn:
        assert self._turns.current
        return self._turns.current

    async def before_agent(self, callback_context: CallbackContext) -> types.Content | None:
        """Begin the role's turn, or skip the role if it is not its turn, which costs no tokens."""
        if self._turns.speaker is None:
            callback_context.actions.escalate = True
        if self._turns.speaker is not self._role:
            return _PASS
        if not self._turns.current:
            callback_context.session.events.clear()  # the briefing sums up the earlier turns
            await self._turns.begin(self._role)
        return None

    async def before_model(
        self, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> LlmResponse | None:
        """Fill and record the request. If the turn is used up, pass without asking the model."""
        if self._turns.is_used_up(self._turn):
            return LlmResponse(content=_PASS)
        self._turn.calls += 1
        llm_request.config.system_instruction = self._instructions  # without ADK's own sentence
        if not self._turns.has_tries:
            _withhold(llm_request, worker.names_of_optional_tools())
        if not self._operations.has_a_twin:
            _withhold(llm_request, {"run_on_copy"})
        if self._turns.misnames_rules and self._server.kind is ServerKind.LLAMA_CPP:
            self._spell_out_offers(llm_request)
        if self._role is Role.WORKER:
            self._sample_after_failure(llm_request)
        await self._window.fill(llm_request, self._turn.briefing, self._exchanges(callback_context))
        body = vllm_llm.question(self._llm, llm_request).body(self._server)
        self._operations.record.add(ModelAsked(actor=Actor(self._role), body=body))
        self._asked = time.monotonic()
        return None

    def after_model(self, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        """Record the model's replies, and count those that hold no call."""
        self._operations.record.spend(Activity.MODEL, time.monotonic() - self._asked)
        _remove_credentials(llm_response)
        replies = (llm_response.custom_metadata or {}).get(REPLIES, ())
        for reply in map(Reply.model_validate, replies):
            details = reply.model_dump(mode="json", exclude={"words"})
            self._operations.record.add(
                ModelReplied(actor=Actor(self._role), text=reply.words, **details)
            )
            self._turn.last_words = llm_response.error_message or text.shorten(reply.words, 150)
        if replies and not llm_response.get_function_calls():
            # An error counts twice, because the adapter has already asked more than once.
            self._turn.silences += 2 if llm_response.error_message else 1

    async def on_model_error(
        self, callback_context: CallbackContext, llm_request: LlmRequest, error: Exception
    ) -> LlmResponse | None:
        """Recover from a request that was too long for the server.

        The agent passes, and is asked again with a shorter request when the loop comes round. Any
        other error ends the run.
        """
        if not isinstance(error, ContextOverflowError):
            return None
        had_tries, can_shrink = self._turns.has_tries, self._window.shrink()
        self._check_room_for_tries()
        if had_tries != self._turns.has_tries:
            self._turn.briefing = await opening(self._role, self._operations, has_tries=False)
        elif not can_shrink:
            return None
        self._turn.calls -= 1
        self._operations.record.note(f"{error.cause} Asking again with a shorter briefing.")
        return LlmResponse(content=_PASS)

    async def after_agent(self, callback_context: CallbackContext) -> None:
        await self._turns.after_speaking(self._turn)

    def _check_room_for_tries(self) -> None:
        if self._role is Role.WORKER and not self._window.has_room_for_tries(self._instructions):
            self._turns.withhold_tries()

    def _sample_after_failure(self, request: LlmRequest) -> None:
        """Turn sampling on once a script for the selected rules has failed or was refused.

        At temperature 0 the next script would be nearly the same.
        """
        assignment, worklist = self._operations.assignment, self._operations.worklist
        tasks = [worklist[rule_id] for rule_id in assignment.rule_ids] if assignment else []
        failed_scripts = max((task.failures_in_a_row for task in tasks), default=0)
        if failures := failed_scripts + self._turn.refusals.total():
            varied = {"temperature": None, **self._server.varied_sampling, "seed": failures}
            request.config = request.config.model_copy(update=varied)

    def _exchanges(self, callback_context: CallbackContext) -> list[types.Content]:
        """Return this turn's replies and results. A reply without a call gets a reminder."""
        contents = []
        for event in callback_context.session.events:
            if event.author != self._role or not event.content or event.content == _PASS:
                continue
            contents.append(event.content)
            if not event.get_function_calls() and not event.get_function_responses():
                fault = event.error_message or "That was not a tool call."
                cue = self._turns.next_call(self._role)
                contents.append(context.said_by_user(f"{fault} {cue}"))
        return contents

    def _spell_out_offers(self, request: LlmRequest) -> None:
        """Limit the rule names in the Architect's tools to those on offer, with an enum.

        This helps a model that misnames rules, since llama.cpp's grammar enforces the enum. Its
        grammar for Gemma 4 does not, and there the adapter asks again.
        """
        names = [offer.name for offer in architect.listed_offers(self._operations.worklist)]
        choice = {"type": "string", "enum": names}
        listed = {"type": "array", "items": choice, "minItems": 1, "maxItems": len(names)}
        held = {"select_rules": {"rule_ids": listed}, "defer_rule": {"rule_id": choice}}
        for declaration in chat_format.declarations(request):
            if declaration.name in held and names:
                schema = dict(declaration.parameters_json_schema or {})
                schema["properties"] = schema["properties"] | held[declaration.name]
                declaration.parameters_json_schema = schema


def _withhold(request: LlmRequest, names: set[str]) -> None:
    for tool in (one for one in request.config.tools or () if isinstance(one, types.Tool)):
        tool.function_declarations = [
            one for one in tool.function_declarations or () if one.name not in names
        ]


def _remove_credentials(response: LlmResponse) -> None:
    """Remove any password or key that the model made up.

    It then reaches no host, no record and no later prompt.
    """
    for part in (response.content and response.content.parts) or ():
        part.text = part.text and text.without_credentials(part.text)
        if call := part.function_call:
            call.args = text.each_string(call.args, text.without_credentials)
    response.custom_metadata = text.each_string(response.custom_metadata, text.without_credentials)
