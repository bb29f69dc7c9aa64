"""An exported run, applied to other labs by real ansible-playbook."""

import json
from pathlib import Path

import pytest

from tests.support.cli import Ended, forge
from tests.support.fleet import other_labs, playbook
from tests.support.scenes import RULE, SOUND_FIX, remediate
from tests.support.scripted import CHECK, FINISH, KEEP, script, select

pytestmark = [pytest.mark.lab, pytest.mark.slow]
EXPORT = ("export", "--format", "ansible", "--output", "fleet")
ANSIBLES_OWN = {f"/home/admin/.ansible{name} 700 1000:1000" for name in ("", "/tmp")}
JINJA = "{{ 6 * 7 }} {% raw"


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

        # Without its demands, as the first release wrote a plan, only the probes can object.
        plan = json.loads((path := Path("fleet/roles/gemma_forge/files/plan.json")).read_text())
        del plan["steps"][0]["fixes"][0]["demand"], plan["steps"][0]["wanted"]
        path.write_text(json.dumps(plan))
        traps = {
            # Only the URL shows the first, and the second leaves it all to the watchdog.
            "sed -i s/8000/8001/ /etc/nginx/conf.d/mission.conf": "Status code was 502",
            "echo 'DenyUsers admin' > /etc/ssh/sshd_config.d/00-no.conf": "timed out waiting",
        }
        for trap, words in traps.items():
            first.control("root", "bash", "-c", 'echo "$1" > /run/trap', "-", trap)
            said, recap = playbook("fleet", labs, gemma_forge_watchdog_seconds=30)
            assert recap == {"lab1": (0, 1)}
            assert words in said.rpartition("Stop the rollout")[2]
            assert (first.differences(), second.differences(), first.works()) == ([], [], True)

        first.root("rm /run/trap")
        assert playbook("fleet", labs)[1] == dict.fromkeys(labs, (1, 0))
        assert second.root("cat /etc/note") == f"{JINJA}\n"
        assert forge("undo", **{k[6:]: v for k, v in second.environment.items()}).status == 0
        assert set(second.differences()) == ANSIBLES_OWN
