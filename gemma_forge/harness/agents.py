"""One role as an ADK `LlmAgent`: its instructions, its tools, and what it is shown."""

from collections.abc import Callable
from importlib import resources

from google.adk.agents import LlmAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from gemma_forge import text
from gemma_forge.harness import briefing, context
from gemma_forge.harness.role_models import RoleModel
from gemma_forge.harness.tools.guard import GuardedTool, ToolFunction
from gemma_forge.harness.turns import Turn, Turns
from gemma_forge.models import wire
from gemma_forge.record.events import Actor, Kind
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role

_PASS = types.Content(role="model", parts=[types.Part(text="(passes)")])


def agent(
    role: Role, model: RoleModel, tools: Callable[[Operations], list[ToolFunction]], turns: Turns
) -> LlmAgent:
    instructions = (resources.files(__package__) / f"instructions/{role}.md").read_text().strip()
    seat = _Seat(role, model.llm.model, turns)
    return LlmAgent(
        name=role.value,
        model=model.llm,
        instruction=lambda _: instructions,  # ADK would take braces in a string for variables
        tools=[GuardedTool(function, role, turns) for function in tools(turns.operations)],
        generate_content_config=model.config,
        include_contents="none",
        disallow_transfer_to_parent=True,
        disallow_transfer_to_peers=True,
        before_agent_callback=seat.before_agent,
        before_model_callback=seat.before_model,
        after_model_callback=seat.after_model,
        after_agent_callback=seat.after_agent,
    )


class _Seat:
    """ADK's callbacks for one role."""

    def __init__(self, role: Role, model: str, turns: Turns) -> None:
        self._role = role
        self._model = model
        self._turns = turns
        self._operations = turns.operations

    @property
    def _turn(self) -> Turn:
        assert self._turns.current
        return self._turns.current

    async def before_agent(self, callback_context: CallbackContext) -> types.Content | None:
        """An agent with nothing to decide is skipped, which costs no tokens."""
        if self._turns.speaker is None:
            callback_context.actions.escalate = True
        if self._turns.speaker is not self._role:
            return _PASS
        self._turns.current = self._turns.current or Turn(
            self._role,
            first_event=len(callback_context.session.events),
            first_change=len(self._operations.ledger.changes),
            briefing=await briefing.opening(self._role, self._operations),
        )
        return None

    def before_model(
        self, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> LlmResponse | None:
        if self._turns.is_used_up(self._turn):
            return LlmResponse(content=_PASS)
        self._turn.calls += 1
        if self._turns.invents_names:
            self._spell_out_offers(llm_request)
        context.fill(llm_request, self._turn.briefing, self._exchanges(callback_context))
        self._operations.record.event(
            Actor(self._role),
            Kind.MODEL_REQUEST,
            model=self._model,
            messages=wire.messages(llm_request),
            tools=wire.tools(llm_request),
        )
        return None

    def after_model(self, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        parts = (llm_response.content and llm_response.content.parts) or []
        calls = [{"name": c.name, "arguments": c.args} for p in parts if (c := p.function_call)]
        words = "".join(part.text or "" for part in parts if not part.thought)
        if not calls:
            self._turn.silences += 1
            self._turn.last_words = llm_response.error_message or text.shorten(words, 150)
        usage = llm_response.usage_metadata or types.GenerateContentResponseUsageMetadata()
        self._operations.record.event(
            Actor(self._role),
            Kind.MODEL_REPLY,
            words,
            reasoning="".join(part.text or "" for part in parts if part.thought),
            calls=calls,
            error=llm_response.error_message,
            prompt_tokens=usage.prompt_token_count or 0,
            cached_tokens=usage.cached_content_token_count,
            completion_tokens=usage.candidates_token_count or 0,
        )

    async def after_agent(self, callback_context: CallbackContext) -> None:
        await self._turns.after_speaking(self._turn)

    def _exchanges(self, callback_context: CallbackContext) -> list[types.Content]:
        """This turn's replies and results. A reply without a call is answered with a reminder."""
        contents = []
        for event in callback_context.session.events[self._turn.first_event :]:
            if event.author != self._role or not event.content or event.content == _PASS:
                continue
            contents.append(event.content)
            if not event.get_function_calls() and not event.get_function_responses():
                fault = event.error_message or "That was not a tool call."
                cue = briefing.next_call(self._role, self._operations)
                contents.append(context.said_by_user(f"{fault} {cue}"))
        return contents

    def _spell_out_offers(self, request: LlmRequest) -> None:
        """For a model that makes up rule ids: llama.cpp's grammar holds it to an enum."""
        names = [offer.name for offer in briefing.listed_offers(self._operations.ledger)]
        for declaration in wire.declarations(request):
            if declaration.name == "select_rules" and names:
                schema = dict(declaration.parameters_json_schema or {})
                choice = {"type": "string", "enum": names}
                listed = {"type": "array", "items": choice, "minItems": 1, "maxItems": len(names)}
                schema["properties"] = schema["properties"] | {"rule_ids": listed}
                declaration.parameters_json_schema = schema
