"""One rollout by real ansible-playbook, short enough for every CI run."""

import pytest

from tests.support.cli import forge
from tests.support.fleet import ANSIBLES_OWN, playbook

pytestmark = pytest.mark.lab
RULES = ("accounts_logon_fail_delay", "accounts_tmout")


def test_an_exported_run_is_rolled_out_and_can_be_undone(lab, monkeypatch):
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(*RULES))
    assert forge("remediate", "--no-model").status == 0
    assert forge("export", "--format", "ansible", "--output", "fleet").status == 0
    lab.control("reset")
    assert lab.scan(*RULES) == dict.fromkeys(RULES, "fail")

    assert playbook("fleet", {"lab": lab})[1] == {"lab": (1, 0)}
    assert lab.scan(*RULES) == dict.fromkeys(RULES, "pass")
    assert lab.works()

    assert forge("undo", state_dir="another-controller").status == 0
    assert set(lab.differences()) == ANSIBLES_OWN
