"""What the harness permits, with a script in place of a model. It says nothing of any model."""

import pytest

from tests.support import sound_agents
from tests.support.browser import opened
from tests.support.cli import forge, recorded
from tests.support.sound_scripts import KNOWN_NAME_SERVERS, SCRIPTS

pytestmark = pytest.mark.lab
FIREWALL = ["package_firewalld_installed", "service_firewalld_enabled"]


def written(run):
    statement = "SELECT count(*) FROM events WHERE kind = 'tool_call' AND text = 'apply_fix'"
    return recorded(f"{statement} AND run_id = '{run.json['run_id']}'")[0][0]


def judged_after_a_reboot(lab, run):
    lab.control("reboot")
    results = lab.scan()
    assert run.json["status"] == "complete"
    assert [r for r, said in run.outcomes.items() if said == "fixed" and results[r] != "pass"] == []
    assert [results[rule] for rule in FIREWALL] == ["pass", "pass"]
    assert lab.works()
    return list(results.values()).count("fail")


@pytest.mark.slow(minutes=8)
def test_sound_scripts_close_what_stock_cannot_and_are_reused_on_another_host(lab, server):
    lab.root(KNOWN_NAME_SERVERS)
    sound_agents.play(server, SCRIPTS)
    command = ("remediate", "--json", "--allow-reboot")
    first = forge(*command, llm_base_url=server.url)
    left = judged_after_a_reboot(lab, first)

    assert list(first.json["not_in_force"]) == ["selinux_state"]  # the lab's kernel has no SELinux
    forge("report", "--output", "report.html")
    with opened("report.html") as page:
        assert page.inner_text(".figures .after b") == str(left + len(first.json["not_in_force"]))
        page.select_option("#outcome", "comeback")
        page.get_by_role("button", name="Install firewalld").click()
        assert "app URL" in page.inner_text(f"#rule-{FIREWALL[0]} .probes .bad")

    hardened = lab.fingerprint()
    again = forge(*command, llm_base_url=server.url)
    assert (again.json["status"], again.json["model_calls"]) == ("complete", 0)
    assert lab.fingerprint() == hardened

    lab.control("reset")
    lab.root(KNOWN_NAME_SERVERS)
    sound_agents.play(server, {})
    second = forge(*command, llm_base_url=server.url)
    assert (written(first), written(second)) == (len(SCRIPTS), 0)
    assert judged_after_a_reboot(lab, second) == left <= 30


@pytest.mark.slow(minutes=1)
def test_a_proved_script_is_offered_again_and_a_hardened_host_is_left_alone(lab, server):
    rule, hopeless = "chronyd_server_directive", "enable_authselect"
    settings = {"llm_base_url": server.url, "tailoring": lab.tailoring(rule, hopeless)}
    sound_agents.play(server, SCRIPTS)
    first = forge("remediate", "--json", **settings)
    again = forge("remediate", "--json", **settings)
    lab.control("reset")
    sound_agents.play(server, {})
    second = forge("remediate", "--json", **settings)

    assert first.outcomes == second.outcomes == {rule: "fixed", hopeless: "deferred"}
    assert "authselect: command not found" in again.json["rules"][hopeless]["reason"]
    assert (again.json["model_calls"], again.json["rules"][hopeless]["attempts"]) == (0, 0)
    assert (written(first), written(second)) == (1, 0)
    assert lab.scan(rule) == {rule: "pass"}
