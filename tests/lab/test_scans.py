"""Lanes, excerpts and the known state must change no result."""

import pytest

from gemma_forge.run.connection import connect
from gemma_forge.scap.scanning import check_costs
from gemma_forge.settings import load_settings
from tests.support.cli import forge
from tests.support.lab import shows_no_drift

pytestmark = pytest.mark.lab


@pytest.mark.slow(minutes=1)
async def test_lanes_and_excerpts_agree_with_one_plain_oscap(lab):
    quick = [r for r in lab.profile if not check_costs.is_slow(r)]
    settings = load_settings(tailoring=lab.tailoring(*quick))
    async with connect(settings, print) as reached:
        scanner = (await reached.target(print)).scanner
        first = await scanner.first_scan()
        results, rules = first.results, first.profile
        from_excerpts = await scanner.scan(list(rules.values()))
        alone = {rule.id: await scanner.scan([rule]) for rule in list(rules.values())[::40]}

    assert results == from_excerpts == {r: said for r, said in lab.scan().items() if r in quick}
    assert alone == {rule_id: {rule_id: results[rule_id]} for rule_id in alone}
    assert len(results) > 400


@pytest.mark.slow(minutes=0.6)
def test_a_narrow_run_scans_only_its_own_corner_first(lab, monkeypatch):
    delay, root, banner = "accounts_logon_fail_delay", "sshd_disable_root_login", "banner_etc_issue"
    passing = ("require_emergency_target_auth", "file_ownership_binary_dirs")
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(delay, root, banner, *passing))
    assert shows_no_drift(forge("drift", "--json"))
    ended = forge("remediate", "--no-model", "--json", "--rule", root)
    assert "(4 results from 20" in ended.stderr
    assert ended.outcomes == {root: "fixed"}
    assert (ended.json["before"]["fail"], ended.json["after"]["fail"]) == (3, 2)
    # One rule reads the folder that held the watchdog's unit during that run's last scan.
    assert "(4 results from 20" in forge("remediate", "--no-model", "--rule", banner).stderr
