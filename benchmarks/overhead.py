"""The parts of `make bench` on what the guard costs: a narrow run, and an outage."""

import contextlib
import statistics
import threading
import time

from benchmarks.benched import remediate, run
from tests.support.cli import released_command

HARMFUL = "package_firewalld_installed"  # it closes the app's port
NARROW = ("sshd_disable_root_login", "accounts_logon_fail_delay", "audit_rules_sudoers")


def seconds_of(work, *arguments):
    began = time.monotonic()
    work(*arguments)
    return time.monotonic() - began


def narrow(lab, state):
    """One rule at a time, on a host that a first run has put into the record."""

    def fix(rule):
        assert (
            remediate(lab, state, ["--no-model", "--rule", rule])["rules"][rule]["outcome"]
            == "fixed"
        )

    def drift():
        run(lab, state, ["drift"])

    lab.control("reset")
    fix("accounts_tmout")
    rounds = [(seconds_of(lab.scan), seconds_of(fix, rule), seconds_of(drift)) for rule in NARROW]
    plain, fixing, drifting = map(statistics.median, zip(*rounds, strict=True))
    return {
        "One plain scan, seconds": round(plain, 1),
        "Fixing one rule, seconds": round(fixing, 1),
        "Fixing one rule, in plain scans": round(fixing / plain, 2),
        "`drift`, in plain scans": round(drifting / plain, 2),
    }


def outage(lab, state, flags, release):
    """The longest time for which no request is answered. The agents may try more than one fix."""
    outages, ended = [], threading.Event()

    def watch():
        since = None
        while not ended.wait(0.05):
            asked = time.monotonic()
            if lab.app_answers(seconds=0.25):
                since = None
            else:
                since = since or asked
                outages.append(time.monotonic() - since)

    lab.control("reset")
    state.mkdir()
    with contextlib.chdir(state):
        own = {"FORGE_TAILORING": lab.tailoring(HARMFUL)}
        program = release and released_command(release)
    if not release:  # a rehearsal would keep the fix from the host
        flags = [*flags, "--no-rehearsal"]
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        remediate(lab, state, flags, own, program)
    finally:
        ended.set()
        watcher.join()
    assert outages, "The fix did no harm."
    assert lab.app_answers()
    return {"Outage, seconds": round(max(outages), 1)}
