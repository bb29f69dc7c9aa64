import asyncio
import json
import os
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from gemma_forge.errors import UsageError
from tests.support.cli import Ended, forge, invoke, start
from tests.support.releases import load_record
from tests.support.runs import begun, end, eventful_run


def entries(*options):
    return list(map(json.loads, invoke("transcript", "--format", "jsonl", *options).splitlines()))


def test_iterations_run_from_a_choice_to_its_verdict(eventful):
    assert {line["iteration"]: (line["rules"], line["outcomes"]) for line in entries()} == {
        0: ([], []),
        1: (["ssh"], ["failed", "reverted"]),
        2: (["ssh"], ["kept"]),
        3: (["motd"], ["kept"]),
        4: (["disk"], ["deferred"]),
        5: ([], []),
    }


@pytest.mark.parametrize(
    ("options", "iterations", "actors"),
    [
        ("--rule SS*", {1, 2}, {"architect", "worker", "auditor", "interlock", "harness"}),
        ("--outcome Kept --agent auditor", {2, 3}, {"auditor"}),
        ("--agent interlock", {1}, {"interlock"}),
        ("--rule motd --outcome reverted", set(), set()),
    ],
)
def test_filters(eventful, options, iterations, actors):
    found = entries(*options.split())
    assert ({e["iteration"] for e in found}, {e["actor"] for e in found}) == (iterations, actors)


def test_the_terminal_shows_who_spoke_and_at_what_cost_and_obeys_no_escape(eventful):
    said = invoke("transcript")
    assert "worker     turn 8, 100 tokens in, 10 out" in said
    assert "  thinks   leave nginx alone" in said
    assert "\nINTERLOCK  revert, by code and not by an agent: the script's exit status" in said
    assert "\x1b" not in said
    assert "\\x1b[2J\\x1b]0;title\\x07[/bold]" in said
    assert "\n# Heading" not in said


def test_a_terminal_that_is_not_utf_8_still_gets_the_transcript(monkeypatch):
    record = begun()
    record.note("Zoë was here.")
    end(record)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Zo\\xeb was here." in forge("transcript").stdout


def test_markdown_keeps_what_others_wrote_as_text(eventful):
    invoke("transcript", "--output", "run.md")
    html = MarkdownIt("commonmark").render(Path("run.md").read_text())
    assert "&lt;script&gt;window.hacked" in html
    assert [mark for mark in ("<script", "<img", "<h1>Heading", "\x1b") if mark in html] == []
    assert "<blockquote>\n<p><strong>INTERLOCK" in html


def test_the_request_is_the_one_that_the_server_got(eventful, server):
    assert json.loads(invoke("transcript", "--request", 4)) == server.requests["worker"][1]
    with pytest.raises(UsageError, match="16 turns of a model, so no turn 99"):
        invoke("transcript", "--request", 99)


def test_a_live_run_is_followed_to_its_end(server):
    record = asyncio.run(eventful_run(server, ends=False)).operations.record
    assert json.loads(invoke("runs", "--json"))["runs"][0]["status"] == "running"
    follower = start("transcript", "--follow", "--agent", "harness")
    while "It begins." not in follower.stdout.readline():
        assert follower.poll() is None
    record.note("Something new.")
    while "Something new." not in follower.stdout.readline():
        assert follower.poll() is None
    end(record)
    assert Ended(follower).status == 0


def test_a_crashed_run_is_listed_as_such_and_following_it_ends():
    if not (child := os.fork()):
        begun()
        os._exit(1)
    os.waitpid(child, 0)
    assert "crashed" in invoke("runs")
    assert "crashed" in invoke("transcript", "--follow")
    invoke("report", "--output", "report.html")
    assert "The run has crashed" in Path("report.html").read_text()


def test_runs_lists_findings_and_tokens(eventful):
    [run] = json.loads(invoke("runs", "--json"))["runs"]
    figures = ("findings_before", "findings_after", "prompt_tokens", "completion_tokens")
    assert [run[name] for name in figures] == [3, 1, 1600, 160]
    assert invoke("runs").splitlines()[1].split()[1:7] == [
        "complete",
        "world",
        "scripted",
        "3",
        "->",
        "1",
    ]


def test_an_unknown_run_gets_the_known_ones(eventful):
    ended = forge("report", "nonsense", "--output", "report.html")
    assert (ended.status, Path("report.html").exists()) == (2, False)
    assert eventful.operations.record.run_id in ended.stderr


@pytest.mark.parametrize("output", ["state/runs.sqlite", "no/such/folder", "."])
def test_an_output_that_cannot_or_must_not_be_written_is_refused(eventful, output):
    with pytest.raises(UsageError, match=r"record itself|cannot be written"):
        invoke("report", "--output", output)


def test_without_a_record_nothing_is_made():
    with pytest.raises(UsageError, match="No run is recorded"):
        invoke("transcript")
    assert not Path("state").exists()


def test_a_record_of_the_first_release_can_be_reviewed():
    load_record(Path(__file__).with_name("first_release.sql"))
    invoke("report", "--output", "report.html")
    assert "The host is healthy" in Path("report.html").read_text()
    assert [line["outcomes"] for line in entries("--agent", "auditor")][::4] == [
        ["reverted"],
        ["kept"],
    ]
    assert "1 -> 0" in invoke("runs")
