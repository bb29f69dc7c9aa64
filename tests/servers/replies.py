"""The replies that every server is tried with, and the one request that asks for them."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from gemma_forge.harness.tools.declarations import tools_of
from gemma_forge.models import asking, chat_format
from gemma_forge.models.asking import Question
from gemma_forge.models.endpoint import UnparsedReplyError
from gemma_forge.models.gemma4 import CLOSE, OPEN, QUOTE
from gemma_forge.settings import Role

MAX_TOKENS = 200
TOOLS = tools_of(Role.WORKER)
_SAMPLES = {"string": "x y", "integer": 2, "array": ["a b", '"c"']}
_AWKWARD_VALUES = [
    *('"gtls"', '"/var/log/x"', "'x'", '"', "'", "0640", "007", "1e3", "null", "true", "None", ""),
    *(" a ", "a}", "a)", "$(a)", "{a,b}", "a\\nb", "a\n\tb\n", "é€😀", "[1]", '{"a":1}', "a, b:c"),
    *("a |> b <| c", "call:x{y}", "<div>", "a , b . c 's", "</think>"),
]
_LOOKED = {"name": "inspect_host", "arguments": '{"what": "ports"}'}
_ASKED = [{"role": "user", "content": "Fix it."}]
_AFTER_A_RESULT = [
    *_ASKED,
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "c1", "type": "function", "function": _LOOKED}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "22/tcp"},
]


@dataclass(frozen=True)
class Case:
    """An entry of odd_replies.yaml, which explains the fields."""

    text: str
    calls: list = field(default_factory=list)
    thinking: bool = False
    opened: bool = False

    def question(self, **sampling):
        messages = _AFTER_A_RESULT if self.opened else _ASKED
        return Question(messages, TOOLS, MAX_TOKENS, self.thinking, {"temperature": 0} | sampling)


def written(name, /, **arguments):
    """Spell a call as Gemma 4 does."""
    return f"{OPEN}call:{name}{_spelled(arguments)}{CLOSE}"


def _spelled(value):
    if isinstance(value, str):
        return f"{QUOTE}{value}{QUOTE}"
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_spelled(value[key])}" for key in sorted(value)) + "}"
    return json.dumps(value)


def _sound(name, arguments):
    return Case(written(name, **arguments) + "<|tool_response>", [{name: arguments}])


def _sample(schema):
    properties = schema["properties"].items()
    return {key: kind.get("enum", [_SAMPLES[kind["type"]]])[0] for key, kind in properties}


_LISTED = yaml.safe_load(Path(__file__).with_name("odd_replies.yaml").read_text())
ODD = {name: Case(**entry) for name, entry in _LISTED.items()}
SOUND = {name: _sound(name, _sample(schema)) for name, schema in chat_format.schemas(TOOLS).items()}
SOUND |= {
    f"value {value!a}": _sound("set_option", {"path": "/etc/x", "name": "n", "value": value})
    for value in _AWKWARD_VALUES
}
ALL = ODD | SOUND


async def calls_run(server, question):
    """Ask as an agent does, with the same reply to every try, and return what would run."""
    try:
        tries = await asking.ask(server, question, 0)
    except UnparsedReplyError:  # the server's parser refused it three times
        return []
    return [{call.name: call.arguments} for call in tries[-1].calls]
