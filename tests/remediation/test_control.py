import pytest

from gemma_forge.errors import UsageError
from gemma_forge.harness.loop import run_policy
from gemma_forge.record.change_text import fix_label
from gemma_forge.record.scope import Scope
from gemma_forge.remediation.change.approval import EditedScript, No, Yes, objection
from gemma_forge.remediation.planning import plan
from gemma_forge.scap.content.rules import Rule
from tests.support.runs import run
from tests.support.scripted import CHECK, FINISH, KEEP, last_message, script, select, whole_text
from tests.support.world import World, sound

RULES = [
    Rule(name, name, "", "", "", {}, None, False, severity, (stig_id,))
    for name, severity, stig_id in (
        ("sshd_a", "high", "RHEL-09-255045"),
        ("sshd_b", "low", "RHEL-09-255050"),
        ("aide", "high", "RHEL-09-651010"),
    )
]


@pytest.mark.parametrize(
    ("scope", "held"),
    [
        (Scope(), ["sshd_a", "sshd_b", "aide"]),
        (Scope(severities=["high"]), ["sshd_a", "aide"]),
        (Scope(["sshd_b"], ["rhel-09-65*"]), ["sshd_b", "aide"]),
        (Scope(["sshd_*"], severities=["high"]), ["sshd_a"]),
        (Scope(excluded=["SSHD_A", "RHEL-09-651010"]), ["sshd_b"]),
        (Scope(["aide", "sshd_a"]).resuming(Scope(["sshd_b"], excluded=["aide"])), ["sshd_a"]),
    ],
)
def test_names_add_up_and_severity_and_exclusions_narrow(scope, held):
    assert [r.id for r in RULES if scope.holds(r.id, r.stig_ids, r.severity)] == held


@pytest.mark.parametrize(
    ("scope", "words"),
    [
        (Scope(excluded=["sshd_aa"]), "Did you mean sshd_a"),
        (Scope(stig_ids=["RHEL-09-651011"]), "Did you mean RHEL-09-651010"),
        (Scope(["aide"], severities=["low"]), "left by --rule aide --severity low"),
    ],
)
def test_a_selection_that_misses_is_refused(scope, words):
    with pytest.raises(UsageError, match=words):
        scope.check(RULES)


async def test_the_plan_is_the_order_that_a_run_takes_and_runs_nothing():
    fixes = sound(
        "sudo_remove_nopasswd", "a", "service_firewalld_enabled", "package_aide_installed"
    )
    fixes["partition_for_tmp"] = None
    rehearsed = World(fixes, reboot=["a"], options={"dry_run": True})
    real = World(fixes, reboot=["a"])
    steps = plan.predict_steps(rehearsed.worklist, rehearsed.record)
    await run_policy(real.operations)
    assert [step.script for step in steps if step.script] == real.state["ran"]
    assert rehearsed.state["ran"] == []
    assert [(s.rule, s.change, s.risk, s.needs_reboot) for s in steps] == [
        ("package_aide_installed", 1, "low", False),
        ("a", 2, "low", True),
        ("service_firewalld_enabled", 3, "high", False),
        ("partition_for_tmp", None, "low", False),
        ("sudo_remove_nopasswd", 4, "high", False),
    ]


def answering(*answers):
    asked, left = [], iter(answers)

    async def ask(proposal):
        asked.append({fix.rule_ids[0]: fix.script for fix in proposal.fixes})
        return next(left)

    return ask, asked


async def test_only_what_was_shown_and_approved_runs():
    ask, asked = answering(
        No(("b",), "not on Fridays", "root"), EditedScript("c", "pass:c mild"), Yes()
    )
    world = World(sound("a", "b", "c"), ask=ask)
    await run_policy(world.operations)
    assert asked[-1] == {"a": "pass:a", "c": "pass:c mild"}
    assert world.state["ran"] == list(asked[-1].values())
    assert world.outcomes() == {"a": "fixed", "b": "deferred", "c": "fixed"}
    assert "not on Fridays" in world.verdict("b")[1]
    assert fix_label(world.worklist.changes[-1], "c") == "edited vendor fix"


async def test_the_agents_hear_a_no_and_cannot_ask_the_same_again(server):
    server.play(
        architect=[select("a"), select("a"), FINISH],
        worker=[*[script("pass:a rough")] * 4, script("pass:a")],  # two repeats are sampled again
        auditor=[CHECK, KEEP],
    )
    ask, asked = answering(No(("a",), "use a drop-in", "root"), Yes())
    world = World({"a": None}, ask=ask)
    await run(world, server)
    assert (len(asked), world.state["ran"]) == (2, ["pass:a"])
    assert "use a drop-in" in whole_text(server.requests["architect"][1])
    assert "use a drop-in" in whole_text(server.requests["worker"][1])
    assert last_message(server.requests["worker"][4]).startswith("Refused: The administrator said")


@pytest.mark.parametrize("edited", ["", "true; reboot", "echo admin:hunter2 | chpasswd"])
def test_an_edit_is_held_to_the_same_limits_as_a_model(edited):
    assert objection(edited, "true")
