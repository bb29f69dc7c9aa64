"""Try each layer between the model and our tools, with no retry to hide a fault."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gemma_forge.models import chat_format, raw_text, reply
from gemma_forge.models.chat_format import Json
from gemma_forge.models.completion import Completion
from gemma_forge.models.endpoint import ModelServerError, UnparsedReplyError
from gemma_forge.models.recovery import CallLocation
from gemma_forge.models.reply import Reply
from gemma_forge.models.server import Server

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
    """One request: a reply, or the server's refusal."""

    seconds: float
    reply: Reply | None = None
    error: ModelServerError | None = None
    thoughts_in_content: bool = False

    @property
    def called(self) -> bool:
        return bool(self.reply and self.reply.calls)

    @property
    def recovered(self) -> bool:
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
    thinking: bool
    forced: bool
    tries: list[Try]

    def count(self, holds: Callable[[Try], object]) -> int:
        return sum(bool(holds(one)) for one in self.tries)

    @property
    def thoughts(self) -> int:
        return self.count(lambda one: one.reply and one.reply.reasoning)

    @property
    def tokens_a_second(self) -> float:
        """Over the whole request, reading the prompt included."""
        answered = [(one.reply.completion_tokens, one.seconds) for one in self.tries if one.reply]
        return sum(n for n, _ in answered) / sum(s for _, s in answered) if answered else 0


@dataclass
class Observations:
    server: Server
    prompt_count: int | None
    plan: Try
    structured: Try | None
    call: Try
    answer: Try | None
    matrix: list[Cell] = field(default_factory=list)

    @property
    def is_structured(self) -> bool:
        try:
            steps = json.loads(self.structured.words if self.structured else "")["steps"]
        except (ValueError, KeyError, TypeError):
            return False
        return isinstance(steps, list) and bool(steps)

    @property
    def script(self) -> object:
        calls = self.call.reply.calls if self.call.reply else []
        return calls[0].arguments.get("script") if calls else None

    @property
    def used_result(self) -> bool:
        return bool(self.answer and TICKET in self.answer.words)

    def cell(self, *, thinking: bool, forced: bool) -> Cell:
        return next(c for c in self.matrix if (c.thinking, c.forced) == (thinking, forced))


async def observe(server: Server, tries: int, say: Callable[[str], None]) -> Observations:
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
    found = Observations(
        server, await server.count_prompt(first), plan, structured, *await _round_trip(server)
    )
    for thinking, forced in ((False, False), (False, True), (True, False), (True, True)):
        choice = "required" if forced else "auto"
        say(f"Thinking {'on' if thinking else 'off'}, tool_choice {choice}.")
        body = server.request(
            [_user("Is nginx running?")], _TOOLS, MATRIX_TOKENS, thinking=thinking
        )
        # Sampled, or every try would be the same one.
        body |= {"tool_choice": choice, "temperature": 0.7}
        results = [await _send(server, body | {"seed": seed}) for seed in range(tries)]
        found.matrix.append(Cell(thinking, forced, results))
    return found


async def calls_a_tool(server: Server) -> Try:
    """The quickest sign that the whole stack works."""
    asked = [_user("Call check_service for nginx.")]
    return await _send(server, server.request(asked, _TOOLS, MATRIX_TOKENS, thinking=False))


async def _round_trip(server: Server) -> tuple[Try, Try | None]:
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
    except UnparsedReplyError:
        completion, raw = Completion.empty(), None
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
