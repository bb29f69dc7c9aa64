"""What holds for the fixture of each release alike."""

import json
import re
from pathlib import Path

import pytest

from tests.support import releases
from tests.support.cli import invoke

FLAGS: dict[str, set[str]] = {}
for release in releases.ALL:
    for name, flags in releases.printed_by(release)["flags"].items():
        FLAGS.setdefault(name, set()).update(flags)


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_still_there_and_is_shown_plainly(monkeypatch, command):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)
    said = invoke(*command.split(), "--help")
    assert FLAGS[command] <= set(re.findall(r"--[a-z-]+", said))
    assert "<bool>" not in said


@pytest.mark.parametrize("release", releases.ALL)
def test_its_transcript_reads_the_same_and_reading_writes_nothing(release):
    releases.load(release)
    printed = releases.printed_by(release)["transcript"]
    before = Path("state/runs.sqlite").read_bytes()
    said = invoke("transcript", printed[0]["run_id"], "--format", "jsonl")
    assert releases.as_far_as(printed, list(map(json.loads, said.splitlines()))) == printed
    assert Path("state/runs.sqlite").read_bytes() == before
