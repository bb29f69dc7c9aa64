"""Write each request of a role: its instructions, its turn so far, its tools and its sampling."""

from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from gemma_forge.harness import repeats
from gemma_forge.harness.briefing import architect
from gemma_forge.harness.context import Window
from gemma_forge.harness.role_models import RoleModel
from gemma_forge.harness.tools import worker
from gemma_forge.harness.turns import Turn, Turns
from gemma_forge.models import chat_format
from gemma_forge.models.server import ServerKind
from gemma_forge.settings import Role

_WIDE_SAMPLING = {"temperature": 1.1, "top_p": 1.0}
_OTHER_SEEDS = 1000  # far from the seeds that failures give


class RequestWriter(BaseTool):
    """Fills a request in before ADK's plugins and callbacks see it.

    ADK lets each tool add to a request at that point. So this is listed as the agent's last tool,
    although the model is not offered it.
    """

    def __init__(self, role: Role, model: RoleModel, instructions: str, turns: Turns) -> None:
        super().__init__(name="briefing", description="Writes the request.")
        self._role = role
        self._server = model.server
        self._instructions = instructions
        self._window = Window(model)
        self._turns = turns
        self._operations = turns.operations
        self._check_room_for_tries()

    @property
    def _turn(self) -> Turn:
        assert self._turns.current
        return self._turns.current

    async def process_llm_request(
        self, *, tool_context: ToolContext, llm_request: LlmRequest
    ) -> None:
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
            self._avoid_repeat(llm_request)
        exchanges = self._turn.exchanges
        if "apply_fix" in self._turn.repeated_tools:
            exchanges = repeats.without_failed_scripts(exchanges, self._operations)
        await self._window.fill(llm_request, self._turn.briefing, exchanges)

    async def shorten_next(self) -> bool:
        """Make the next request shorter than one that was refused. Return whether that can be."""
        had_tries, can_shrink = self._turns.has_tries, self._window.shrink()
        self._check_room_for_tries()
        if had_tries != self._turns.has_tries:  # the briefing must not name the withheld tools
            self._turn.briefing = await self._turns.opening(self._role)
        elif not can_shrink:
            return False
        self._turn.calls -= 1  # the refused request does not count against the turn
        return True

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

    def _avoid_repeat(self, request: LlmRequest) -> None:
        """Sample more widely after a reply was dropped as a repeat. At last, withhold its edit."""
        if not (dropped := self._turn.repeated_tools):
            return
        seed = (request.config.seed or 0) + _OTHER_SEEDS * len(dropped)
        request.config = request.config.model_copy(update=_WIDE_SAMPLING | {"seed": seed})
        if len(dropped) == repeats.MOST_RESAMPLES:
            _withhold(request, worker.names_of_edits().intersection(dropped))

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
