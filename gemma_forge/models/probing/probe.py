"""Try each layer between the model and our tools, with no retry to hide a fault."""

import itertools
import json
import time
from collections.abc import Callable
from dataclasses import dataclass

from gemma_forge.models import chat_format, raw_text, reply
from gemma_forge.models.chat_format import Json
from gemma_forge.models.endpoint import ModelServerError
from gemma_forge.models.recovery import CallLocation
from gemma_forge.models.reply import Reply
from gemma_forge.models.server import Server, ServerKind

TURN_TOKENS = 1024
MATRIX_TOKENS = 512
SCRIPT = """sed -i 's/^\\s*#\\?Banner .*/Banner "x"/' /etc/ssh/{a,b}.conf"""
TICKET = "4711"
NO_RAW_TEXT = (
    "The server does not show what the model wrote, so a call that its parser misread would run. "
    "vLLM and llama.cpp show it."
)
_TEXT = {"type": "string"}


def _tool(name: str, description: str, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


_TOOLS = [
    _tool("file_script", "File a bash script for review.", script=_TEXT),
    _tool("check_service", "Tell whether a service runs.", service=_TEXT),
]
_STEPS = {
    "type": "object",
    "properties": {"steps": {"type": "array", "items": _TEXT}},
    "required": ["steps"],
}


@dataclass(frozen=True)
class Try:
    """The result of one request: a reply, or the server's error."""

    seconds: float
    reply: Reply | None = None
    error: ModelServerError | None = None
    thoughts_in_content: bool = False

    @property
    def called(self) -> bool:
        return bool(self.reply and self.reply.calls)

    @property
    def failure(self) -> str | None:
        """Return the server's error, or why the reply cannot be used."""
        if self.error:
            return self.error.cause
        return self.reply.error if self.reply else None

    @property
    def recovered(self) -> bool:
        """Tell whether a call was found outside `tool_calls`, where the parser had left it."""
        return bool(
            self.reply and self.reply.calls and self.reply.found_in is not CallLocation.TOOL_CALLS
        )

    @property
    def has_raw_text(self) -> bool:
        return bool(self.reply and self.reply.raw_text)

    @property
    def cut_off(self) -> bool:
        return bool(self.reply and self.reply.cut_off)

    @property
    def words(self) -> str:
        return self.reply.words if self.reply else ""


@dataclass(frozen=True)
class Cell:
    """The tries for one combination of thinking on or off, and a call forced or not."""

    thinking: bool
    forced: bool
    tries: list[Try]

    def count(self, holds: Callable[[Try], object]) -> int:
        """Count the tries for which the test holds."""
        return sum(bool(holds(one)) for one in self.tries)

    @property
    def calls(self) -> int:
        """Count the tries that gave a call."""
        return self.count(lambda one: one.called)

    @property
    def thoughts(self) -> int:
        """Count the tries in which the model thought."""
        return self.count(lambda one: one.reply and one.reply.reasoning)

    @property
    def tokens_a_second(self) -> float:
        """Return the speed of writing, with the time for reading the prompt included."""
        answered = [(one.reply.completion_tokens, one.seconds) for one in self.tries if one.reply]
        return sum(n for n, _ in answered) / sum(s for _, s in answered) if answered else 0


@dataclass(frozen=True)
class Observations:
    """All that one probe has seen."""

    server: Server
    prompt_count: int | None
    plan: Try  # a question to be answered in prose
    structured: Try | None  # the same answer again, as JSON
    call: Try  # a dictated call
    answer: Try | None  # the reply to that call's result
    matrix: list[Cell]

    @property
    def is_structured(self) -> bool:
        try:
            steps = json.loads(self.structured.words if self.structured else "")["steps"]
        except (ValueError, KeyError, TypeError):
            return False
        return isinstance(steps, list) and bool(steps)

    @property
    def script(self) -> object:
        """Return the script as it arrived in the call that was dictated."""
        calls = self.call.reply.calls if self.call.reply else []
        return calls[0].arguments.get("script") if calls else None

    @property
    def used_result(self) -> bool:
        """Tell whether the model repeated what the tool had returned."""
        return bool(self.answer and TICKET in self.answer.words)

    @property
    def tries(self) -> list[Try]:
        """List the result of every request, in the order in which they were sent."""
        single = (self.plan, self.structured, self.call, self.answer)
        return [*filter(None, single), *(one for cell in self.matrix for one in cell.tries)]

    def unforced(self, *, thinking: bool) -> Cell:
        return next(cell for cell in self.matrix if cell.thinking == thinking and not cell.forced)


async def observe(server: Server, tries: int, say: Callable[[str], None]) -> Observations:
    """Send all of the probe's requests, with `tries` of them for each cell of the matrix."""
    say("Two turns: a plan, then that plan as JSON.")
    turns = [_user("How do I turn off root's SSH login? Three steps of ten words at most.")]
    first = server.request(turns, (), TURN_TOKENS, thinking=False)
    plan, structured = await _send(server, first), None
    if plan.reply:
        turns += [
            {"role": "assistant", "content": plan.words},
            _user('Now give that plan as JSON: {"steps": ["...", "..."]}'),
        ]
        shape = {"type": "json_schema", "json_schema": {"name": "plan", "schema": _STEPS}}
        second = server.request(turns, (), TURN_TOKENS, thinking=False)
        structured = await _send(server, second | {"response_format": shape})
    say("A tool round trip.")
    prompt_count = await server.count_prompt(first)
    call, answer = await _round_trip(server)
    matrix = []
    # vLLM's gemma4 parser brings no grammar, so there `required` is the same as `auto`.
    can_force = not (server.kind is ServerKind.VLLM and server.is_gemma)
    for thinking, forced in itertools.product(
        (False, True), (False, True) if can_force else (False,)
    ):
        choice = "required" if forced else "auto"
        say(f"Thinking {'on' if thinking else 'off'}, tool_choice {choice}.")
        body = server.request(
            [_user("Is nginx running?")], _TOOLS, MATRIX_TOKENS, thinking=thinking
        )
        # At temperature 0, every try would give the same reply.
        body |= {"tool_choice": choice, "temperature": 0.7}
        results = [await _send(server, body | {"seed": seed}) for seed in range(tries)]
        matrix.append(Cell(thinking, forced, results))
    return Observations(server, prompt_count, plan, structured, call, answer, matrix)


async def calls_a_tool(server: Server) -> Try:
    """Ask for one call, which is the quickest sign that the whole stack works."""
    asked = [_user("Call check_service for nginx.")]
    return await _send(server, server.request(asked, _TOOLS, MATRIX_TOKENS, thinking=False))


async def _round_trip(server: Server) -> tuple[Try, Try | None]:
    """Dictate a call, and then give the model its result. Return both tries."""
    turns = [
        _user(f"Call file_script with exactly this script, then tell me its ticket.\n{SCRIPT}")
    ]
    call = await _send(server, server.request(turns, _TOOLS, TURN_TOKENS, thinking=False))
    if not (call.reply and call.reply.calls):
        return call, None
    made = call.reply.calls[0]
    function = {"name": made.name, "arguments": json.dumps(made.arguments)}
    turns += [
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": made.id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": made.id, "content": f"Filed as ticket {TICKET}."},
    ]
    return call, await _send(server, server.request(turns, _TOOLS, TURN_TOKENS, thinking=False))


def _user(words: str) -> Json:
    return {"role": "user", "content": words}


async def _send(server: Server, body: Json) -> Try:
    began, body = time.monotonic(), raw_text.with_request_fields(server, {"temperature": 0} | body)
    try:
        completion, raw = await raw_text.complete(server, body, patient=False)
    except ModelServerError as error:
        return Try(time.monotonic() - began, error=error)
    judged = reply.judge(
        completion, chat_format.schemas(body.get("tools", ())), body["max_tokens"], raw
    )
    message = completion.choices[0].message
    misfiled = bool(judged.reasoning) and not (message.reasoning or message.reasoning_content)
    # A server that strips the markers leaves the channel's name.
    misfiled |= (message.content or "").startswith("thought\n")
    return Try(time.monotonic() - began, judged, thoughts_in_content=misfiled)
