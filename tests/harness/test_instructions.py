from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.harness import role_instructions
from gemma_forge.harness.briefing import templates
from gemma_forge.harness.context import fitting_instructions
from gemma_forge.settings import Role, load_settings
from tests.support.cli import forge, invoke
from tests.support.runs import run
from tests.support.scripted import CHECK, FINISH, KEEP, VENDOR, select
from tests.support.world import World, sound


def own(files):
    Path("own").mkdir()
    for name, data in files.items():
        Path("own", name).write_bytes(data)
    return Path("own")


async def loaded(files, say=print):
    return await fitting_instructions(own(files), load_settings(), dict.fromkeys(Role), say)


async def test_one_roles_file_is_overridden_however_it_was_saved(server):
    written = "\ufeffFix {{ Profile }}.\r\nKeep ${HOME} and awk '{ print }'.\r\n"
    server.play(architect=[select("a"), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP])
    await run(World(sound("a")), server, instructions_dir=own({"Worker.MD": written.encode()}))
    told = {role: seen[0]["messages"][0]["content"] for role, seen in server.requests.items()}
    assert told["worker"] == "Fix stig.\nKeep ${HOME} and awk '{ print }'."
    assert told["auditor"] == role_instructions.default(Role.AUDITOR).strip()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"worker.md": b"{{ nonsense }}"}, "unknown variable {{ nonsense }}.*target, profile"),
        ({"worker.md": b"Fix.\n{{ target"}, "worker.md, line 2: what follows {{ is not a variable"),
        ({"worker.md": b"docker ps --format {{.Names}}"}, "line 1: .*For two plain braces"),
        ({"worker.md": b"{{ target.__class__ }}"}, "is not a variable"),
        ({"worker.md": b"{{ 9 ** 9 ** 9 }}"}, "is not a variable"),
        ({"worker.md": b"{{ " + b"(" * 5000}, "is not a variable"),
        ({"worker.md": b"{{ range }}"}, "unknown variable {{ range }}"),
        ({"worker.md": b"many words " * 3000}, "leaves no room"),
        ({"worker.md": b"x" * 10**6}, "leaves no room"),
        ({"worker.md": b" \n"}, "is empty"),
        ({"worker.md": "text".encode("utf-16")}, "UTF-8"),
        ({"worker.md": b"use $6$salt$abcdefghijklmnopqrst"}, "password hash"),
        ({"wroker.md": b"text"}, "holds none of architect.md"),
        ({"worker.md": b"one", "WORKER.md": b"two"}, "Both"),
    ],
)
async def test_bad_instructions_are_refused_with_the_cause(files, cause):
    with pytest.raises(UsageError, match=cause):
        await loaded(files)


@pytest.mark.parametrize(
    "example",
    [
        'echo ${#name} ${#list[@]} "${path%/*}" # #}',
        "find / -printf '{%p}' and {% if x %} {# unclosed",
        '{"a": {"b": 1}} <b>&amp;</b>\n\n  indented\f\u2028\\n',
    ],
)
async def test_shell_and_other_braces_stay_as_they_were_written(example):
    found = await loaded({"worker.md": f"{example} {{{{profile}}}} {example}".encode()})
    assert found[Role.WORKER].text == f"{example} stig {example}"


async def test_two_plain_braces_can_be_written():
    found = await loaded({"worker.md": b'--format {{ "{{" }}.Names}}'})
    assert found[Role.WORKER].text == "--format {{.Names}}"


async def test_what_looks_like_a_slip_gets_a_warning():
    said = []
    await loaded({"worker.md": b"Harden {target}.", "auditer.md": b"text"}, said.append)
    assert [line.split()[0] for line in said] == ["own/auditer.md", "{target}"]


def test_they_are_refused_before_the_host_is_reached(server):
    folder = own({"auditor.md": b"{{ nonsense }}"})
    ended = forge(
        "remediate", llm_base_url=server.url, instructions_dir=folder, target="127.0.0.1:1"
    )
    assert (ended.status, "unknown variable" in ended.stderr) == (2, True)


def test_the_defaults_are_copied_out_and_nothing_is_overwritten():
    invoke("instructions", own({"Worker.md": b"mine"}))
    assert {path.name: path.read_text() for path in Path("own").iterdir()} == {
        "Worker.md": "mine",
        "architect.md": role_instructions.default(Role.ARCHITECT),
        "auditor.md": role_instructions.default(Role.AUDITOR),
        **{name: templates.default(name) for name in templates.NAMES},
    }
