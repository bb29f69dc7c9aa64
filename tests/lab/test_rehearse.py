"""`rehearse` on the real lab, which it must leave as it was."""

import json
import signal
from pathlib import Path

import pytest

from tests.support.cli import Ended, forge, recorded, start
from tests.support.one_rule import RULE, SOUND_FIX
from tests.support.scripted import CHECK, FINISH, KEEP, script, select, whole_text

pytestmark = pytest.mark.lab
TWIN_IS_GONE = "! systemctl -q is-active gemma-forge-twin && [ ! -e /run/gemma-forge-twin ]"


@pytest.mark.slow
def test_a_rehearsal_closes_a_rule_on_the_twin_and_leaves_the_host_as_it_was(lab):
    ended = forge("rehearse", "--no-model", "--json", tailoring=lab.tailoring(RULE))

    assert (ended.status, ended.outcomes) == (0, {RULE: "fixed"})
    assert [step["rule"] for step in ended.json["plan"] if step["script"]] == [RULE]
    covered = {one["kind"] for one in ended.json["workloads"] if one["covered"]}
    assert covered >= {"service", "port"}
    assert (lab.differences(), recorded("SELECT id FROM runs")) == ([], [])
    assert lab.holds(TWIN_IS_GONE)


@pytest.mark.slow
def test_ctrl_c_in_the_middle_of_a_rehearsal_leaves_no_twin(lab):
    process = start("rehearse", "--no-model", "--json", tailoring=lab.tailoring(RULE))
    assert any("Rehearsing on a twin" in line for line in process.stderr)
    assert not lab.holds(TWIN_IS_GONE)
    process.send_signal(signal.SIGINT)
    ended = Ended(process)

    assert (ended.status, ended.json["status"]) == (1, "failed")
    assert "interrupted" in ended.json["error"]
    assert lab.holds(TWIN_IS_GONE)
    assert lab.differences() == []


@pytest.mark.slow(minutes=3)
def test_a_script_that_the_agents_prove_on_the_twin_reaches_the_host_by_its_plan(
    lab, server, monkeypatch
):
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(RULE))
    server.play(
        architect=[select(RULE), FINISH],
        worker=[script(f"{SOUND_FIX}; systemctl disable nginx"), script(SOUND_FIX)],
        auditor=[CHECK, KEEP],
    )
    flags = ("--no-vendor-fixes", "--json", "--save-plan", "march")
    ended = forge("rehearse", *flags, llm_base_url=server.url)

    assert (ended.status, ended.outcomes) == (0, {RULE: "fixed"})
    assert "on the twin, the script went beyond its rule" in whole_text(
        server.requests["worker"][1]
    )
    assert [step["script"] for step in json.loads(Path("march.json").read_text())["steps"]] == [
        SOUND_FIX
    ]
    assert lab.differences() == []
    assert lab.holds(TWIN_IS_GONE)
    assert forge("remediate", "--plan", "march.json", "--json").outcomes == {RULE: "fixed"}
