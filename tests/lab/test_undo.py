import pytest

from tests.support.cli import forge

pytestmark = pytest.mark.lab

SSH_RULES = ["sshd_disable_root_login", "sshd_disable_x11_forwarding", "sshd_print_last_log"]
OTHERS = ["package_s-nail_installed", "package_tuned_removed", "sudo_remove_nopasswd"]


def test_undo_takes_back_one_rule_of_a_batch_then_the_rest_and_spares_later_edits(lab, monkeypatch):
    rules = [*SSH_RULES, "accounts_tmout", *OTHERS]
    monkeypatch.setenv("FORGE_TAILORING", lab.tailoring(*rules))
    run = forge("remediate", "--no-model", "--json")
    assert run.outcomes == dict.fromkeys(rules, "fixed")

    unknown, unmatched = forge("undo", "nope"), forge("undo", "--rule", "aide*")
    assert (unknown.status, unmatched.status) == (2, 2)
    assert run.json["run_id"] in unknown.stderr

    assert forge("undo", "--rule", "sshd_print_*").status == 0
    assert lab.scan(*rules) == dict.fromkeys(rules, "pass") | {"sshd_print_last_log": "fail"}

    lab.root("cp -p /etc/profile.d/tmout.sh /run; sed -i s/600/900/ /etc/profile.d/tmout.sh")
    partly = forge("undo")
    assert partly.status == 1
    assert "accounts_tmout: The fix's own lines in /etc/profile.d/tmout.sh have" in partly.stderr
    left = {line.split("/etc/")[-1].split()[0] for line in lab.fingerprint() ^ lab.pristine}
    assert left == {"profile.d/tmout.sh"}
    assert "TMOUT=900" in lab.root("cat /etc/profile.d/tmout.sh")

    lab.root("cp -p /run/tmout.sh /etc/profile.d/; echo '# mine' >> /etc/profile.d/tmout.sh")
    assert forge("undo", state_dir="another controller").status == 0
    assert lab.root("cat /etc/profile.d/tmout.sh; rm /etc/profile.d/tmout.sh") == "# mine\n"
    assert lab.differences() == []
    assert "no change left" in forge("undo").stdout
    assert lab.works()


@pytest.mark.slow(minutes=5)
@pytest.mark.parametrize("options", [(), ("--allow-reboot",)], ids=["no reboot", "reboot"])
def test_undo_after_a_full_run_brings_back_the_first_scan_and_etc(lab, options):
    first = lab.scan()
    run = forge("remediate", "--no-model", "--json", *options)
    hardened = lab.scan()
    fixed = [rule for rule, outcome in run.outcomes.items() if outcome == "fixed"]
    assert (run.status, run.json["status"]) == (0, "complete")
    assert len(fixed) > 200
    assert {hardened[rule] for rule in fixed} == {"pass"}
    assert lab.works()

    assert forge("undo").status == 0

    assert lab.differences() == []
    # What postfix wrote once the reboot had started it is its own work, and outlives its account.
    left = lab.root("find / -xdev '(' -nouser -o -nogroup ')' -print -exec chown -h root: {} +")
    assert [path for path in left.split() if not (options and "/postfix" in path)] == []
    assert lab.scan() == first
    assert lab.works()
