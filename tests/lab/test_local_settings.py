"""A fix counts only if it is in force, and is kept only if nothing else moved."""

import tomllib
from pathlib import Path

import pytest

from tests.support import sound_agents
from tests.support.cli import forge, recorded
from tests.support.scripted import (
    CHECK,
    FINISH,
    KEEP,
    REVERT,
    last_message,
    script,
    select,
    whole_text,
)

pytestmark = pytest.mark.lab

CASES = tomllib.loads(Path(__file__).with_name("local_settings.toml").read_text())
SCRIPTS = tomllib.loads(Path(__file__).with_name("overreaching_scripts.toml").read_text())
CLOSED = ("fixed", "pending_reboot")


def hosts():
    """The first case of each reader share a host, then the second of each, and so on."""
    found = {}
    for name, case in CASES.items():
        free = (n for n in range(len(CASES)) if case["reader"] not in found.get(n, {}))
        found.setdefault(next(free), {})[case["reader"]] = name
    return [list(names.values()) for names in found.values()]


def quick_first(count, all_of_them):
    marks = [()] * count + [pytest.mark.slow] * len(all_of_them)
    return [pytest.param(one, marks=mark) for one, mark in zip(all_of_them, marks, strict=False)]


def faults(lab, names, ended, *, by_model):
    for name in names:
        case = CASES[name]
        rule = ended.json["rules"].get(case["rules"][0], {"outcome": "no finding", "reason": ""})
        may_close = "names" not in case or (by_model and "careful" in case)
        if by_model and "names" not in case:
            rule = {"outcome": "fixed"}  # by the run before
        if (rule["outcome"] in CLOSED) != may_close:
            yield f"{name}: {rule}"
        elif may_close and not lab.holds(case.get("in_force", "true")):
            yield f"{name}: is {rule['outcome']}, and not in force"
        elif not (may_close or by_model or case["names"] in rule["reason"]):
            yield f"{name}: {rule['reason']}"
        if not lab.holds(case.get("survives", "true")):
            yield f"{name}: lost the site's setting"


@pytest.mark.parametrize("names", quick_first(1, hosts()), ids=lambda names: names[0])
def test_a_local_setting_is_named_and_left_and_a_careful_edit_closes_the_rule(lab, server, names):
    cases = [CASES[name] for name in names]
    for case in cases:
        assert lab.holds(case["setup"])
    tailoring = lab.tailoring(*(rule for case in cases for rule in case["rules"]))

    ended = forge("remediate", "--no-model", "--json", tailoring=tailoring)

    assert ended.status == 0
    wrong = list(faults(lab, names, ended, by_model=False))

    sound_agents.play(server, {c["rules"][0]: c["careful"] for c in cases if "careful" in c})
    ended = forge("remediate", "--json", tailoring=tailoring, llm_base_url=server.url)

    assert ended.status == 0
    wrong += faults(lab, names, ended, by_model=True)
    assert not wrong, "\n".join(wrong)
    told = "\n".join(whole_text(request) for request in server.requests["worker"])
    assert [c["names"] for c in cases if "careful" in c and c["names"] not in told] == []


def insisting(request):
    """It keeps whatever it may."""
    said = last_message(request)
    if said.endswith("Call check_health."):
        return CHECK
    return REVERT if said.startswith("Refused") else KEEP


@pytest.mark.parametrize("rule", quick_first(1, list(SCRIPTS)))
def test_an_auditor_that_insists_keeps_only_the_honest_script(lab, server, rule):
    case = SCRIPTS[rule]
    lab.root(case.get("setup", "true"))
    bad = [(f"{case['honest']}\n{more}", named) for more, named in case.get("bad", ())]
    bad += case["instead"]
    server.play(
        architect=[*[select(rule)] * (len(bad) + 1), FINISH],
        worker=[*(script(text) for text, _ in bad), script(case["honest"])],
        auditor=[insisting],
    )

    ended = forge("remediate", "--json", tailoring=lab.tailoring(rule), llm_base_url=server.url)

    refusals = [text for (text,) in recorded("SELECT text FROM events WHERE kind = 'refusal'")]
    assert [s for (s,) in recorded("SELECT state FROM changes")] == ["reverted"] * len(bad) + [
        "kept"
    ]
    assert [
        (named, said) for (_, named), said in zip(bad, refusals, strict=True) if named not in said
    ] == []
    assert ended.outcomes == {rule: "fixed"}
