"""The role guards the scanner, passing rules and waivers as a run does. With ansible-playbook."""

import shlex
from pathlib import Path

import pytest

from gemma_forge.on_host.store import taken_back
from tests.support import small_content
from tests.support.cli import forge
from tests.support.fleet import playbook

pytestmark = [pytest.mark.lab, pytest.mark.slow]
# The fix of the rule `first` runs this file, on a host that has one.
SURPRISE = "/run/surprise"


@pytest.fixture
def hardened_and_undone(lab, monkeypatch):
    """Record a run that fixed three rules in one change, and leave the lab without it."""
    small_content.install(lab)
    addition = f"; test ! -e {SURPRISE} || . {SURPRISE}"
    lab.root(f"""sed -i 's#\\(<fix id="first"[^<]*\\)#\\1{addition}#' {small_content.BENCHMARK}""")
    monkeypatch.setenv("FORGE_CONTENT", small_content.BENCHMARK)
    rules = ("--rule", "first", "--rule", "alone", "--rule", "gone")
    assert forge("remediate", "--no-model", *rules).status == 0
    assert forge("undo", state_dir="another-controller").status == 0
    lab.root(f"rm {taken_back.PATH}")  # or else the role would leave the undone fixes out


def roll_out(lab, surprise):
    """Return the playbook's output, and the host's counts of changes and failures."""
    assert forge("export", "--format", "ansible", "--output", "fleet").status == 0
    lab.root(f"echo {shlex.quote(surprise)} > {SURPRISE}")
    said, recap = playbook("fleet", {"lab": lab})
    return said, recap["lab"]


def settings_on(lab):
    return lab.root("cat /etc/site/* 2>/dev/null || true").splitlines()


@pytest.mark.usefixtures("hardened_and_undone")
def test_a_change_that_alters_the_content_is_restored_and_stops_the_host(lab):
    content = lab.root(f"cat {small_content.BENCHMARK}")

    said, recap = roll_out(lab, f"echo '<!-- edited -->' >> {small_content.BENCHMARK}")

    assert recap == (0, 1)
    assert f"altered the scanner or its content ({small_content.BENCHMARK})" in said
    assert (lab.root(f"cat {small_content.BENCHMARK}"), settings_on(lab)) == (content, [])


@pytest.mark.usefixtures("hardened_and_undone")
def test_a_change_that_makes_as_many_rules_fail_as_it_fixes_is_not_kept(lab):
    lab.root("cd /etc/site; for r in alone gone; do echo $r on > $r.conf; done")
    lab.root("echo 'second on' > /etc/site/shared.conf")

    said, recap = roll_out(lab, "sed -i 's/second on/second  on/' /etc/site/shared.conf")

    assert recap == (0, 0)
    assert "makes second fail" in said
    assert settings_on(lab) == ["alone on", "gone on", "second on"]


@pytest.mark.usefixtures("hardened_and_undone")
def test_waived_rules_stay_as_they_are_and_the_other_fixes_are_kept(lab, monkeypatch):
    waiver = "- {{rule: {}, reason: The app needs it, approver: ISSO, expires: 2999-01-01}}\n"
    Path("waivers.yaml").write_text(waiver.format("gone") + waiver.format("second"))
    monkeypatch.setenv("FORGE_WAIVERS", "waivers.yaml")

    said, recap = roll_out(lab, small_content.fix_of("second"))

    assert recap == (1, 0)
    assert settings_on(lab) == ["alone on"]
    assert "gone, which is waived" in said
    assert "first, whose fix also changes second, which a waiver or an undo holds as it is" in said
