"""An exported run, applied to other labs by real ansible-playbook."""

import csv
import json
import socket
from pathlib import Path

import pytest

from tests.support.cli import Ended, forge
from tests.support.fleet import ANSIBLES_OWN, other_labs, playbook
from tests.support.one_rule import RULE, SOUND_FIX, remediate
from tests.support.scripted import CHECK, FINISH, KEEP, script, select
from tests.support.small_benchmark import small_benchmark
from tests.support.stig import small_manual

pytestmark = [pytest.mark.lab, pytest.mark.slow]
EXPORT = ("export", "--format", "ansible", "--output", "fleet")
JINJA = "{{ 6 * 7 }} {% raw"
BREAK_ONE_PAGE = "sed -i '2a location /health { return 502; }' /etc/nginx/conf.d/mission.conf"


@pytest.mark.slow(minutes=8)
def test_a_whole_run_brings_two_pristine_labs_to_the_same_scan(lab):
    assert forge("remediate", "--no-model", "--allow-reboot").status == 0
    forge(*EXPORT)
    with other_labs(1, 2) as labs:
        variables = {"gemma_forge_allow_reboot": True, "gemma_forge_waves": [2]}
        _, recap = playbook("fleet", labs, **variables)
        assert [failed for _, failed in recap.values()] == [0, 0]
        assert [other.scan() for other in labs.values()] == [lab.scan()] * 2
        before = [other.fingerprint() for other in labs.values()]
        assert playbook("fleet", labs, **variables)[1] == dict.fromkeys(labs, (0, 0))
        assert [other.fingerprint() for other in labs.values()] == before
        assert all(other.works() for other in labs.values())


@pytest.mark.slow(minutes=1.5)
def test_a_host_that_fails_is_restored_and_stops_the_rollout(lab, server):
    fix = f"{SOUND_FIX}; echo '{JINJA}' > /etc/note; [ ! -e /run/trap ] || . /run/trap"
    server.play(architect=[select(RULE), FINISH], worker=[script(fix)], auditor=[CHECK, KEEP])
    assert Ended(remediate(lab, server, approving=True)).outcomes == {RULE: "fixed"}
    forge(*EXPORT)
    with other_labs(1, 2) as labs:
        first, second = labs.values()
        first.pristine |= ANSIBLES_OWN
        first.root("echo 'chmod 666 /etc/passwd' > /run/trap")
        said, recap = playbook("fleet", {"lab1": first})
        assert (recap, first.differences()) == ({"lab1": (0, 0)}, [])
        assert "has a side effect at /etc/passwd" in said

        # Without its spec, which the first release did not record, only the probes can object.
        plan = json.loads((path := Path("fleet/roles/gemma_forge/files/plan.json")).read_text())
        del plan["steps"][0]["fixes"][0]["spec"]
        for rule in plan["rules"]:
            del rule["spec"]
        path.write_text(json.dumps(plan))
        traps = {
            # Only the URL shows the first, and the second leaves it all to the watchdog.
            BREAK_ONE_PAGE: "Status code was 502",
            "echo 'DenyUsers admin' > /etc/ssh/sshd_config.d/00-no.conf": "timed out waiting",
        }
        for trap, words in traps.items():
            first.control("root", "bash", "-c", 'echo "$1" > /run/trap', "-", trap)
            said, recap = playbook("fleet", labs, gemma_forge_watchdog_seconds=30)
            assert recap == {"lab1": (0, 1), "lab2": (0, 0)}
            assert words in said.rpartition("Stop the rollout")[2]
            assert (first.differences(), second.differences(), first.works()) == ([], [], True)

        first.root("rm /run/trap")
        assert playbook("fleet", labs)[1] == dict.fromkeys(labs, (1, 0))
        assert second.root("cat /etc/note") == f"{JINJA}\n"
        assert forge("undo", **{k[6:]: v for k, v in second.environment.items()}).status == 0
        assert set(second.differences()) == ANSIBLES_OWN


@pytest.mark.slow(minutes=1.5)
def test_three_hosts_are_rolled_out_watched_repaired_and_exported(lab, monkeypatch):
    delay, tmout, home = "accounts_logon_fail_delay", "accounts_tmout", "partition_for_home"
    stig_ids = ("RHEL-09-412050", "RHEL-09-412035", "RHEL-09-231010")
    benchmark = small_benchmark({stig_ids[0]: ("/etc/login.defs", "FAIL_DELAY.4")})
    monkeypatch.setenv("FORGE_BENCHMARK", str(benchmark))
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(delay, tmout, home))
    assert forge("remediate", "--no-model").status == 0
    assert forge(*EXPORT).status == 0

    def drifted():
        said, _ = playbook("fleet", labs, name="scan", others=down)
        assert "down" in said.partition("UNREACHABLE")[0][-20:]
        hosts = forge("status", "--json").json["hosts"]
        return {host["target"]: host["drifted"] for host in hosts}

    with other_labs(1, 2) as others, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"down": {"ansible_host": "127.0.0.1", "ansible_port": closed.getsockname()[1]}}
        labs = {"first": lab, **others}
        changed = playbook("fleet", labs, others=down, gemma_forge_waves=[1, 2])[1]
        assert changed == {"first": (0, 0), "lab1": (1, 0), "lab2": (1, 0)}
        assert drifted() == {name: [] for name in labs}

        others["lab1"].root("sed -i 's/^FAIL_DELAY.*/FAIL_DELAY 1/' /etc/login.defs")
        others["lab2"].root("rm /etc/profile.d/tmout.sh")
        assert drifted() == {"first": [], "lab1": [delay], "lab2": [tmout]}
        before = [one.fingerprint() for one in labs.values()]
        said, recap = playbook("fleet", labs, "--check", gemma_forge_waves=[3])
        assert (recap, f"would fix {tmout}" in said) == (changed, True)
        assert [one.fingerprint() for one in labs.values()] == before

        assert playbook("fleet", labs, gemma_forge_waves=[3])[1] == changed
        assert drifted() == {name: [] for name in labs}

    flags = ("export", "--fleet", "--stig", small_manual(*stig_ids), "--format")
    assert forge(*flags, "cklb", "--output", "all").status == 0
    assert forge(*flags, "poam", "--output", "p.csv").status == 0
    listed = [json.loads(path.read_text())["stigs"][0]["rules"] for path in Path("all").iterdir()]
    statuses = [[rule["status"] for rule in rules] for rules in listed]
    assert statuses == [["not_a_finding", "not_a_finding", "open"]] * 3
    with open("p.csv", encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert len(row["Devices Affected"].splitlines()) == 3
