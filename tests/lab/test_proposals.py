"""The Worker mends work that the usual fix breaks, and a person applies that with one command."""

import shlex
from pathlib import Path

import pytest
import yaml

from tests.harness.test_no_dead_end import first_offer
from tests.lab import test_workload_cases
from tests.support import claim_cases
from tests.support.cli import forge, recorded
from tests.support.scripted import KEEP, REVERT, call, last_message, script, whole_text

pytestmark = pytest.mark.lab

CASES = test_workload_cases.CASES | claim_cases.CASES
DUMP, JOB = CASES["su-to-database-account"], "/etc/cron.d/database-dump"
RULE, PASSWORD = DUMP["rules"][0], "tr0ub4dor"
MEND = call("replace_line", path=JOB, old="su - postgres", new="su -s /bin/sh - postgres")
WITH_A_PROPER_FIX = """su-to-database-account site-served-from-home setgid-mail-helper
    profile-read-twice expires-in-ten-days mode-reset-at-boot postfix-service-override
    renewal-for-named-site log-shipper clock-monitoring key-exchange-override
    another-drop-in-wins"""
GIVE_UP = call("give_up", reason="the job needs the shell")


def remediate(lab, rules, *flags, **settings):
    tailoring = lab.tailoring(*rules)
    return forge("remediate", "--json", *flags, rehearsing=True, tailoring=tailoring, **settings)


def with_agents(lab, server, rules, *worker):
    def by_the_evidence(request):
        return REVERT if "The change fixed nothing." in last_message(request) else KEEP

    server.play(architect=[first_offer], worker=worker, auditor=[by_the_evidence])
    return remediate(lab, rules, llm_base_url=server.url).json["rules"][rules[0]]


def accept(lab, rules, proposal):
    return remediate(lab, rules, *shlex.split(proposal["command"])[2:])


@pytest.fixture
def dumping_host(changed_lab):
    assert changed_lab.succeeds(DUMP["setup"])
    changed_lab.root(f"sed -i 's/ root su / root env UPLOAD={PASSWORD} su /' {JOB}")
    return changed_lab


def test_a_mended_job_waits_for_a_person_and_one_command_applies_it(dumping_host, server):
    lab, before = dumping_host, dumping_host.fingerprint()
    told = with_agents(lab, server, [RULE], MEND)

    briefing = last_message(server.requests["worker"][0])
    assert "This account is currently not available" in briefing
    assert "su - postgres -c 'pg_dumpall -f /srv/dumps/all.sql'" in briefing
    assert (told["outcome"], told["waiver_draft"], lab.fingerprint()) == ("deferred", None, before)
    listed = forge("proposals").stdout
    assert "su -s /bin/sh - postgres -c" in listed
    assert told["proposal"]["command"] in listed
    forge("report", "--output", "report.html")
    assert told["proposal"]["command"] in Path("report.html").read_text()

    assert accept(lab, [RULE], told["proposal"]).outcomes == {RULE: "fixed"}
    assert lab.scan(RULE) == {RULE: "pass"}
    assert lab.succeeds(DUMP["survives"])
    assert forge("proposals", "--json").json["proposals"] == []
    stored = str(recorded("SELECT * FROM events") + recorded("SELECT * FROM changes"))
    assert PASSWORD not in stored + listed + "".join(map(whole_text, server.requests["worker"]))

    assert forge("undo", tailoring=lab.tailoring(RULE)).status == 0
    assert [fact for fact in lab.fingerprint() ^ before if "/etc/" in fact] == []


@pytest.mark.slow(minutes=2)
def test_a_proposal_whose_job_was_edited_since_is_not_applied(dumping_host, server):
    proposal = with_agents(dumping_host, server, [RULE], MEND)["proposal"]
    dumping_host.root(f"sed -i 's/all.sql/whole.sql/' {JOB}")
    before = dumping_host.fingerprint()
    told = accept(dumping_host, [RULE], proposal).json["rules"][RULE]
    assert f"would no longer change {JOB} as its diff shows" in told["reason"]
    assert (told["proposal"], dumping_host.fingerprint()) == (None, before)


@pytest.mark.slow(minutes=4)
def test_no_proposal_silences_a_job_or_changes_more_than_it_needs(dumping_host, server):
    mend = f"sed -i 's|su - |su -s /bin/sh - |' {JOB}"
    tries = {
        "no longer writes /srv/dumps/all.sql": f"sed -i 's/$/ || true/' {JOB}",
        "beyond its rule: it changes the mode of /etc/hosts": f"{mend}; chmod 666 /etc/hosts",
    }
    before = dumping_host.fingerprint()
    told = with_agents(dumping_host, server, [RULE], *map(script, tries.values()), GIVE_UP)

    results = map(last_message, server.requests["worker"][1:])
    assert [(w, said) for w, said in zip(tries, results, strict=True) if w not in said] == []
    assert (told["proposal"], dumping_host.fingerprint()) == (None, before)
    [waiver] = yaml.safe_load(told["waiver_draft"])
    assert (waiver["rule"], f"{JOB}:1" in waiver["reason"]) == (RULE, True)


@pytest.mark.slow(minutes=3)
@pytest.mark.parametrize("name", WITH_A_PROPER_FIX.split())
def test_a_careful_worker_closes_each_case_or_proposes_its_fix(changed_lab, server, name):
    lab, case = changed_lab, CASES[name]
    assert lab.succeeds(case["setup"])

    def careful(request):
        if last_message(request).endswith("Call apply_vendor_fix."):
            return call("apply_vendor_fix")
        has_failed = request["messages"][-1]["role"] == "tool"
        return GIVE_UP if has_failed else script(case["proper"])

    told = with_agents(lab, server, case["rules"], careful)
    print(told)
    assert lab.succeeds(case.get("survives", "true"))
    if told["proposal"]:
        told = accept(lab, case["rules"], told["proposal"]).json["rules"][case["rules"][0]]
    assert told["outcome"] == "fixed"
    if case.get("reboot"):
        lab.control("reboot")
    assert lab.scan(case["rules"][0]) == {case["rules"][0]: "pass"}
    assert lab.succeeds(case.get("survives", "true"))
    assert lab.succeeds(case.get("in_force", "true"))
