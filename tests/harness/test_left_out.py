"""What the agents are told of a fix that a rehearsal has left out, and how they go on."""

import random
from pathlib import Path

import pytest

from gemma_forge.harness import loop
from gemma_forge.harness.briefing import cues
from gemma_forge.harness.briefing.turn import opening
from gemma_forge.harness.briefing.worker import after_try
from gemma_forge.protocol.messages.inspection import FoundLine, WorkloadSource
from gemma_forge.record.enums import Actor, Mode
from gemma_forge.record.outcome import Outcome
from gemma_forge.remediation.change import diagnosis
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.remediation.edits.edit import Edit
from gemma_forge.remediation.phases import Draft
from gemma_forge.run.options import Options
from gemma_forge.scap.oval.conditions import Condition, Offender, Subject, Unmet
from tests.harness.test_no_dead_end import Agents
from tests.support.runs import recorded_run
from tests.support.scripted import CHECK, FINISH, KEEP, VENDOR, call, select
from tests.support.twin import ERROR
from tests.support.wording import WORKER
from tests.support.world import World, sound

BREAKING = {"shell": "pass:shell breaks"}


def agents_on(fixes, **options):
    world = World(fixes, options={"rehearsal": True} | options)
    return world, Agents(world, random.Random(0))


async def briefing(agents):
    await agents.cue()
    return agents.turns.current.briefing


def is_quoted(told):
    """Tell whether the workload's error is told, and only as the host's output."""
    lines = [line for line in told.splitlines() if ERROR in line]
    return bool(lines) and all(line.startswith("> ") for line in lines)


async def test_both_agents_are_told_why_and_a_script_may_still_close_the_rule():
    world, agents = agents_on(BREAKING)
    world.rehearse()
    told = await briefing(agents)
    assert is_quoted(told)
    assert told.endswith("Call select_rules with one name from this list.")

    await agents.call("select_rules", rule_ids=["shell"])
    told = await briefing(agents)
    assert is_quoted(told)
    assert "apply_vendor_fix" not in told
    failed, _ = await agents.call("add_line", lines=["litter x"])
    assert failed.endswith("Call explain_failure.")
    await agents.call("apply_fix", fix_script="pass:shell")
    await agents.call("check_health")
    await agents.call("keep_fix")
    assert (world.outcomes(), world.state["ran"]) == ({"shell": "fixed"}, ["pass:shell"])


@pytest.mark.parametrize("is_rehearsed_first", [True, False])
async def test_a_rule_with_a_second_ready_fix_is_not_named_for_deferral(
    monkeypatch, is_rehearsed_first
):
    Path("fixes").mkdir()
    Path("fixes/shell.sh").write_text("pass:shell breaks")
    Path("site.yaml").write_text("format: 1\nfixes: fixes\n")
    monkeypatch.setenv("FORGE_SITE", "site.yaml")
    world, agents = agents_on(sound("shell"))
    if is_rehearsed_first:
        world.rehearse()
    told = []
    while not world.operations.open_change:
        told.append(await agents.cue())
        await agents.follow(told[-1])
    assert "defer_rule" not in " ".join(told)
    assert world.state["ran"] == ["pass:shell"]


async def test_a_script_that_fails_on_the_twin_costs_a_try_and_is_not_rehearsed_again():
    world, agents = agents_on({"shell": None}, tries=2)
    await agents.call("select_rules", rule_ids=["shell"])
    first, _ = await agents.call("apply_fix", fix_script="pass:shell breaks")
    assert is_quoted(first)
    await agents.follow(first)
    again, _ = await agents.call("apply_fix", fix_script="pass:shell breaks")
    assert again.startswith("Refused: This script already failed")
    last, _ = await agents.call("apply_fix", fix_script="pass:shell breaks too")
    assert last.endswith("That was the last try. Call give_up, and say why.")
    assert is_quoted(await opening(world.operations, WORKER, has_tries=True))
    await agents.follow(last)
    assert (len(world.said("rehearsal")), world.state["ran"]) == (2, [])
    assert world.verdict("shell")[0] is Outcome.DEFERRED
    assert ERROR in world.verdict("shell")[1]


@pytest.mark.parametrize("is_of_a_file", [True, False])
async def test_the_next_edit_adds_to_an_installation_that_failed_on_the_twin(is_of_a_file):
    world, agents = agents_on({"shell": None})
    await agents.call("select_rules", rule_ids=["shell"])
    operations = world.operations
    first = await operations.try_edit(Edit("install it", "pass:shell breaks", is_of_a_file))
    told = after_try(first, operations, WORKER)
    second = await operations.try_edit(Edit("open its port", "litter", is_of_a_file=False))
    assert is_quoted(told)
    assert ("Call set_port" in told) is not is_of_a_file
    assert ("install it" in second.change.script.summary) is not is_of_a_file
    assert "breaks" not in " ".join(world.state["ran"])


async def test_an_installation_that_goes_beyond_its_rule_is_no_step_for_the_next_edit():
    world, agents = agents_on({"shell": None})
    await agents.call("select_rules", rule_ids=["shell"])
    first = await world.operations.try_edit(Edit("install it", "stray", is_of_a_file=False))
    assert "beyond its rule: it changes /etc/site" in after_try(first, world.operations, WORKER)
    assert (world.operations.assignment.draft.edits, world.state["ran"]) == ((), [])


async def test_a_models_script_is_rehearsed_even_if_a_twin_cannot_show_its_rule():
    world, agents = agents_on({"kernel_module_sctp_disabled": None})
    await agents.call("select_rules", rule_ids=["kernel_*"])
    told, _ = await agents.call("apply_fix", fix_script="pass:kernel_module_sctp_disabled breaks")
    assert (is_quoted(told), world.state["ran"]) == (True, [])


@pytest.mark.parametrize("others", [(), ("other",)])
async def test_the_policy_goes_on_after_a_fix_is_left_out_at_its_turn(others):
    world, _ = agents_on(BREAKING | sound(*others), mode=Mode.NO_MODEL)
    await loop.run_policy(world.operations)
    assert world.outcomes() == {"shell": "deferred"} | dict.fromkeys(others, "fixed")
    assert world.verdict("shell")[1].count(ERROR) == 1


async def test_a_later_run_that_recalls_the_deferral_still_names_the_broken_workload(server):
    given_up = call("defer_rule", rule_id="shell", reason="no way")
    server.play(
        architect=[given_up, select("other"), FINISH], worker=[VENDOR], auditor=[CHECK, KEEP]
    )
    world, _ = agents_on(BREAKING | sound("other"))
    await recorded_run(world.rehearse(), server)
    world.begin(Options(Mode.AGENTS))
    assert world.worklist.open_rules() == []
    assert ERROR in world.verdict("shell")[1]


def diagnosed(world, found):
    world.operations.select(Actor.ARCHITECT, ["shell"], "try")
    world.operations._phases.revise(Draft(diagnosis=found))
    return [
        WORKER.cue(cues.next_fix(world.operations, has_tries=True, repeats=n)) for n in range(6)
    ]


async def test_the_worker_says_why_the_ready_fix_broke_a_job_before_it_edits(monkeypatch):
    async def source(*_):
        return {"the job": WorkloadSource(("root",), (FoundLine("/opt/dump", 2, "su - db"),))}

    monkeypatch.setattr(diagnosis, "broken_workloads", source)
    world, agents = agents_on(BREAKING)
    world.rehearse()
    await agents.call("select_rules", rule_ids=["shell"])
    told = await briefing(agents)
    assert "\n> /opt/dump has:\n> su - db\n" in told
    assert told.splitlines()[-1].startswith("Call explain_failure")
    then, _ = await agents.call("explain_failure", why="It needs the shell.")
    assert then.startswith("Call replace_line on /opt/dump")
    assert ("worker", "It needs the shell.") in world.said("note")


def test_no_cue_names_an_edit_of_a_file_that_the_edits_refuse():
    line = FoundLine("/etc/passwd", 2, "db:x:9:9::/:/bin/bash")
    assert cues.cures(Diagnosis(lines=[line], override_place=line.place)) == [cues.COMMANDS]


@pytest.mark.parametrize(
    ("text", "tool"),
    [
        ("MaxAuthTries 9", "set_option"),
        ("minlen = 8", "set_option"),
        ("z /srv 0775 root adm -", "replace_line"),
        ("-o smtpd_delay_reject=no", "replace_line"),
    ],
)
def test_only_an_overriding_line_with_a_name_and_a_value_is_set_as_an_option(text, tool):
    line = FoundLine("/etc/site.conf", 1, text)
    assert cues.cures(Diagnosis(lines=[line], override_place=line.place))[0].values["tool"] == tool


def test_the_cues_never_name_the_mode_that_has_shut_a_workload_out():
    home = Offender("/home/portal has 0711", file="/home/portal")
    unmet = Unmet(((Condition(Subject.MODE, "0750", offenders=(home,)),),))
    found = Diagnosis(unmet, workloads={"the site": WorkloadSource(("nginx",))})
    told = diagnosed(agents_on({"shell": None})[0], found)
    assert told[0].startswith("Call grant_access on /home/portal,")
    assert not [cue for cue in told if "set_mode" in cue]


def test_the_cues_begin_with_the_broken_jobs_script_and_never_go_back():
    lines = (FoundLine("/etc/cron.d/dump", 1, "/opt/dump"), FoundLine("/opt/dump", 2, "su"))
    found = Diagnosis(workloads={"the job": WorkloadSource(("root",), lines)})
    told = [cue.partition(",")[0] for cue in diagnosed(agents_on({"shell": None})[0], found)]
    assert told[:2] == ["Call replace_line on /opt/dump", "Call add_line on /opt/dump"]
    assert set(told[2:]) == {"Call apply_fix with the bash commands to run."}
