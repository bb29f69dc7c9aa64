"""Each kind of misfiled or mangled reply, through the adapter."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemma_forge.models import reply
from gemma_forge.models.completion import Completion
from tests.support.asking import ask, calls_in, text_in
from tests.support.scripted import call, completion, last_message

Q = '<|"|>'
SCRIPT = "cat <<'E' >f\n} \"a\" \\n ü {\nE\nsed 's|<|x|>|' f\n"
WANTED = [("write", {"title": SCRIPT})]
AS_JSON = json.dumps({"name": "write", "arguments": {"title": SCRIPT}})


def native(body, name="write"):
    return f"<|tool_call>call:{name}{{{body}}}<tool_call|>"


NATIVE = native(f"title:{Q}{SCRIPT}{Q}")


def parsed(arguments, name="write", **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}}], **more}


RECOVERED = {
    "object": parsed({"title": SCRIPT}),
    "encoded twice": parsed(json.dumps(json.dumps({"title": SCRIPT}))),
    "delimiters left on": parsed({"title": f"{Q}{SCRIPT}{Q}"}),
    "unconverted arguments": parsed(f"{{title:{Q}{SCRIPT}{Q}}}"),
    "parsed and also left in the text": parsed({"title": SCRIPT}, content=NATIVE),
    "in the text": {"content": NATIVE},
    "after words, with a trailer": {"content": f"Now.\n{NATIVE}<|tool_response>"},
    "with spaces": {
        "content": f"<|tool_call> call:write {{ title : {Q}{SCRIPT}{Q} }}\n<tool_call|>"
    },
    "after thoughts with a draft": {
        "content": f"<|channel>thought\n{native('', 'look')}?<channel|>{NATIVE}"
    },
    "in an unclosed channel": {"content": f"<|channel>thought\nSo.{NATIVE}"},
    "ending the reasoning": {
        "reasoning": f"Not {native('', 'look')} but {NATIVE}\n",
        "content": "\n",
    },
    "JSON between the markers": {"content": native(json.dumps({"title": SCRIPT})[1:-1])},
    "JSON": {"content": AS_JSON},
    "JSON in a fence": {"content": f"```json\n{AS_JSON}\n```"},
    "JSON in tags": {"content": f"<think>x</think><tool_call>\n{AS_JSON}\n</tool_call>"},
    "JSON as the API has it": {"content": json.dumps(parsed(json.dumps({"title": SCRIPT})))},
    "JSON ending the reasoning": {"reasoning_content": f"I will write.\n{AS_JSON}"},
}


@pytest.mark.parametrize("message", RECOVERED.values(), ids=RECOVERED)
async def test_a_whole_call_is_recovered_exactly(server, message):
    server.play(anyone=[completion(message)])
    response = await ask(server)
    assert (calls_in(response), len(server.requests["anyone"])) == (WANTED, 1)
    assert "<|" not in text_in(response) + text_in(response, thought=True)


@pytest.mark.parametrize("nothing", ["", " ", None, "{}", "null"])
async def test_no_arguments_can_be_spelt_many_ways(server, nothing):
    server.play(anyone=[completion(parsed(nothing, "look"))])
    assert calls_in(await ask(server)) == [("look", {})]


REFUSED = {
    "cut off": completion(parsed({"title": "x"}), "length"),
    "cut off and labelled as a call": completion(parsed({"title": "x"}), "tool_calls", 50),
    "aborted": completion({"content": NATIVE}, "abort"),
    "half the JSON": completion(parsed('{"title": "rm -rf /tmp/')),
    "half the JSON in the text": completion({"content": AS_JSON[:-9]}),
    "no object": completion(parsed('["title"]')),
    "half a character": completion(parsed('{"title": "\\ud800"}')),
    "an argument twice": completion(parsed('{"title": "a", "title": "b"}')),
    "an argument twice, natively": completion({"content": native(f"title:{Q}a{Q},title:{Q}b{Q}")}),
    "an unknown tool": completion(parsed({}, "erase")),
    "a missing argument": completion(parsed({})),
    "an unknown argument": completion(parsed({"title": "a", "rest": "b"})),
    "a wrong type": completion(parsed({"title": "a", "lines": "2"})),
    "one delimiter": completion(parsed({"title": f"echo {Q}a"})),
    "two pairs of delimiters": completion(parsed({"title": f"{Q}a{Q} b {Q}c{Q}"})),
    "a token in a script": completion(parsed({"title": "rm a<tool_call|>"})),
    "a delimiter for a quote": completion({"content": native(f"title:{Q}echo {Q}a{Q}{Q}")}),
    "a string without delimiters": completion({"content": native("title:rm -r /")}),
    "a whole call and half of one": completion({"content": NATIVE + NATIVE[:30]}),
    "a call after a made-up result": completion({"content": f"{NATIVE}<|tool_response>ok{NATIVE}"}),
    "a call without its start": completion({"content": NATIVE[20:]}),
    "a draft and no answer": completion({"reasoning": f"{NATIVE} No, wait."}),
    "a call inside a draft's string": completion(
        {"reasoning": f"call:x{{a:{Q}{native('', 'look')}"}
    ),
    "endless nesting": completion({"content": native("title:" + "[" * 5000)}),
    "nothing": completion({"content": "<turn|>"}),
}


@pytest.mark.parametrize("bad", REFUSED.values(), ids=REFUSED)
async def test_a_doubtful_reply_is_asked_for_again_a_bounded_number_of_times(server, bad):
    server.play(anyone=[bad, call("look"), bad])
    assert calls_in(await ask(server)) == [("look", {})]
    assert "was not used" in last_message(server.requests["anyone"][1])
    response = await ask(server)
    assert (calls_in(response), len(server.requests["anyone"])) == ([], 5)
    assert "no call was run" in response.error_message


@pytest.mark.parametrize(
    "message",
    [
        {"content": 'I tried call:write{title:"x"} and it failed.'},
        {"content": f"That was:\n```json\n{AS_JSON}\n```"},
        {"content": '{"name": "Rocky", "steps": []}'},
        {"content": "No.", "reasoning": NATIVE},
    ],
)
async def test_a_quoted_or_drafted_call_stays_text(server, message):
    server.play(anyone=[completion(message)])
    response = await ask(server)
    assert (calls_in(response), response.error_message) == ([], None)
    assert text_in(response)[:20] == message["content"][:20]


@pytest.mark.parametrize("opening", ["<|channel>thought\n", "thought\n", ""])
async def test_thoughts_in_the_text_are_not_the_answer(server, opening):
    server.play(anyone=[completion({"content": f"{opening}Hmm.<channel|>Yes.<turn|>"})])
    response = await ask(server)
    assert (text_in(response, thought=True), text_in(response)) == ("Hmm.", "Yes.")


PIECES = ['"', "'", "{", "}", "[", "]", "\\", "\\n", "\n", "\r\n", ",", ":", "<<'EOF'\n", "\nEOF\n"]
PIECES += [
    "${x}",
    "$(y)",
    "<|",
    "|>",
    "```",
    "call:look{}",
    "</think>",
    " ",
    "\t",
    '{"name": "look"}',
]
scripts = (
    st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=14)
    .map("".join)
    .filter(lambda script: '|"|' not in script and '|\\"|' not in script)
)
SCHEMAS = {"fix": {"properties": {"script": {}, "more": {}}}, "look": {}}


def calls_from(message):
    judged = reply.judge(Completion(**completion(message)), SCHEMAS, 1024)
    return [(made.name, made.arguments) for made in judged.calls]


@given(scripts, scripts, st.sampled_from(["content", "reasoning"]))
def test_any_script_comes_back_byte_for_byte_and_no_part_of_its_call_is_one(one, other, place):
    rendered = native(f"more:[{Q}{other}{Q},-1.5,true],script:{Q}{one}{Q}", "fix")
    assert calls_from({place: rendered}) == [("fix", {"more": [other, -1.5, True], "script": one})]
    assert [n for n in range(len(rendered)) if calls_from({place: rendered[:n]})] == []
