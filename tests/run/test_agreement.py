"""Random histories of one host. The JSON, report, checklist, POA&M and role must agree."""

import html
import random

import pytest

from gemma_forge.errors import UsageError
from tests.support.machine import sound
from tests.support.site import Site, outcomes

FIXES = sound("package_a", "b", "c", "d") | {
    "sweeping": "pass:sweeping pass:beside",
    "beside": None,
    "rough": "pass:rough harm",
    "idle": "idle",
    "hard": None,
    "kernel": "atboot:kernel",
}
STEPS = ("run", "narrow", "narrow", "refusal", "undo", "undo rule", "crash", "resume", "drift")


def take_step(site, chance, step):
    """Returns the JSON of a run that has ended."""
    some = [word for rule in chance.sample(list(FIXES), 3) for word in ("--rule", rule)]
    reboot = ["--allow-reboot"] * chance.randrange(2)
    if step == "run":
        return site.run(*reboot)
    if step == "narrow":
        return site.run(*some, *reboot)
    if step == "refusal":
        return site.run(*some, decline=some[1:2])
    if step == "crash":
        return site.crash(*some * chance.randrange(2), at=chance.randrange(1, 14))
    if step == "resume":
        return site.run("--resume", *reboot)
    if step == "drift":  # it shows at the next scan
        results = site.machine.state["results"]
        results["b"] = results["b"].FAIL
        return site.run(*some)
    site.undo(*some[:2] * (step == "undo rule"))
    return None


@pytest.mark.parametrize("seed", range(25))
def test_all_outputs_agree_with_each_other_and_with_the_host(monkeypatch, seed):
    chance, site = random.Random(seed), Site(monkeypatch, FIXES, reboot=["kernel"])
    site.run("--rule", chance.choice(list(FIXES)))
    refused, has_crashed = set(), False
    for step in chance.choices(STEPS, k=8):
        site.asked.clear()
        on_host_before = set(site.machine.state["ran"])
        told = take_step(site, chance, step)
        asked = {proposed.rule for proposed in site.asked}
        refused = refused - asked | asked.intersection(site.declined)
        has_crashed = (step == "crash" or has_crashed) and not told
        assert {FIXES[rule] for rule in refused}.isdisjoint(
            set(site.machine.state["ran"]) - on_host_before
        )
        if not has_crashed:
            compare(site, told)
            continue
        assert "--resume" in site.report().read_text() or step.startswith("undo")
        try:
            site.checklist()
        except UsageError as refusal:
            assert "--resume" in refusal.cure  # noqa: PT017  an export may also succeed
        else:
            compare_findings(site)


def compare_findings(site):
    failing = {rule for rule, result in site.machine.state["results"].items() if result == "fail"}
    reported, checklist, poam = site.reported(), site.checklist(), site.poam()
    assert {rule for rule, outcome in reported.items() if outcome != "fixed"} == failing
    assert {rule for rule, review in checklist.items() if review["status"] == "open"} == failing
    assert poam.keys() == failing
    return reported, checklist, poam


def compare(site, told):
    reported, checklist, poam = compare_findings(site)
    page = html.unescape(site.report().read_text()).lower()
    for rule, comment in poam.items():
        outcome, reason = comment.splitlines()[-1].split(": ", 1)
        assert outcome.lower().replace(" ", "_") == reported[rule]
        assert comment in checklist[rule]["comments"]
        assert reason.lower() in page
    labels = (kept.label for kept in site.machine.on_host)
    assert site.role() == [r for label in labels for fix in label.fixes for r in fix.rule_ids]
    if told:
        assert (told["error"], told["after"]["fail"]) == (None, len(poam))
        assert outcomes(told).items() <= reported.items()
        for rule in told["rules"].keys() & poam.keys():
            assert poam[rule].endswith(told["rules"][rule]["reason"])
