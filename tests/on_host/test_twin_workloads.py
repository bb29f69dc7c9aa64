"""How the twin finds its workloads, and how it tells that one has gone worse."""

import base64
import pwd
import subprocess
from pathlib import Path

import pytest

from gemma_forge.on_host.system import cron
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.on_host.system.cron import CronJob
from gemma_forge.on_host.twin.workloads import common, cron_jobs, logins, services, web
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.on_host.twin.workloads.job_definition import JobDefinition
from gemma_forge.on_host.twin.workloads.outputs import Output, spoiled_output
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.messages.twin import TwinSettings


def run_as_cron(command, **environment):
    script = cron_jobs.script_of(CronJob("/etc/crontab", 1, "root", command, "", environment))
    home = {"HOME": str(Path.cwd())}
    return subprocess.run(
        ["/bin/sh", "-c", script], env=home, cwd="/", capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        (r"echo 100\%", "100%\n"),
        ("cat%it's one%two", "it's one\ntwo\n"),
        ("cat", ""),
        ("echo $SHELL $PATH", "/bin/sh /usr/bin:/bin:/usr/sbin:/sbin\n"),
        ("sh -c 'echo ok 2>/dev/null'", "ok\n"),
        ("(echo ok 2>/dev/null)", "ok\n"),
        ("echo $(echo ok 2>/dev/null)", "ok\n"),
    ],
)
def test_a_job_runs_as_cron_would_run_it(command, printed):
    assert run_as_cron(command).stdout == printed


def test_a_job_runs_in_its_home_with_its_tables_shell_and_variables():
    done = run_as_cron('echo "$0 $PWD $WORDS"; exit 3', SHELL="/bin/bash", WORDS="it's $(text)")
    assert (done.stdout, done.returncode) == (f"/bin/bash {Path.cwd()} it's $(text)\n", 3)


@pytest.mark.parametrize(
    "ending",
    [">/dev/null 2>&1", "2>/dev/null", "2> err >out", ">>log 2>>log", "&>/dev/null", "2>&1 | cat"],
)
def test_the_errors_that_a_jobs_line_hides_are_seen(ending):
    assert "No such file" in run_as_cron(f"cat missing {ending}").stderr


def found_jobs(monkeypatch, table, never_run=()):
    monkeypatch.setattr(cron, "jobs", lambda: cron.parse(table, "/etc/crontab"))
    monkeypatch.setattr(cron, "periodic_scripts", list)
    facts = HostFacts(TwinSettings(never_run=never_run), "admin", (), (), (), ())
    return list(cron_jobs.find(facts)), facts


def test_jobs_run_in_the_order_of_the_time_of_day(monkeypatch):
    table = (
        "5 10 * * * root third\n30 2 * * * root second\n*/5 * * * * root first\n"
        "@reboot root daemon\n1 * * * * root run-parts /etc/cron.hourly\n"
    )
    found, _ = found_jobs(monkeypatch, table)
    timed = [one.job.command for one in found if isinstance(one, cron_jobs.CronRun)]
    assert timed == ["first", "second", "third"]
    assert [one.job.command for one in found if isinstance(one, cron_jobs.BootJob)] == ["daemon"]


def test_a_job_that_names_a_ruled_out_script_is_uncovered_and_does_not_run(monkeypatch):
    found, facts = found_jobs(monkeypatch, "0 1 * * * root /opt/bill --all\n", ["/opt/bill"])
    assert found[0].name == "the cron job /etc/crontab:1 (as root)"
    assert {one.attempt(facts).fault for one in found} == {common.NEVER_RUN}


def blob(size):
    return base64.b64encode(bytes(size)).decode()


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        (f"ssh-ed25519 {blob(51)} ann@desk", [("ed25519", 256, "")]),
        (f"  ssh-rsa {blob(151)}", [("rsa", 1024, "")]),
        (f"ssh-rsa {blob(279)}", [("rsa", 2048, "")]),
        (f"ecdsa-sha2-nistp256 {blob(104)}", [("ecdsa", 256, "")]),
        (f"sk-ssh-ed25519@openssh.com {blob(74)}", [("ed25519", 256, "")]),
        (
            rf'from="a,b",command="dump \"a, b\"",no-pty ssh-ed25519 {blob(51)}',
            [("ed25519", 256, r'command="dump \"a, b\"",no-pty')],
        ),
        (f"# ssh-ed25519 {blob(51)}", []),
        (f"cert-authority ssh-ed25519 {blob(51)}", []),
        ("ssh-rsa AAAAB", []),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_key_is_known_by_its_type_its_size_and_its_options(line, keys):
    Path("authorized_keys").write_text(f"\n{line}\n")
    found = logins.keys_in("authorized_keys", pwd.getpwuid(0))
    assert [(key.key_type, key.bits, key.options) for key in found] == keys


def log_of(*requests):
    lines = (f'192.0.2.7 - - [date] "{line} HTTP/1.1" {status} 5' for line, status in requests)
    return "\n".join(lines)


def test_only_the_logged_gets_that_worked_are_made_again():
    log = log_of(("GET /a?b=1", 200), ("GET /old", 304), ("GET /gone", 404), ("POST /order", 200))
    assert web.paths_in(log) == ["/a?b=1", "/old"]


def test_a_busy_folder_does_not_crowd_out_the_others():
    busy = [(f"GET /images/{number}", 200) for number in (*range(40), *range(40), 7)]
    paths = web.paths_in(log_of(*busy, ("GET /reports/today", 200)))
    assert (paths[:2], len(paths)) == (["/images/7", "/reports/today"], 15)


def test_a_requests_name_holds_no_query_and_no_token():
    request = web.WebRequest("192.0.2.2", 80, False, "shop", "/reset/a1b2c3d4e5f6a7b8c9?key=secret")
    assert request.name == "GET shop/reset/… on port 80"


def printing(errors, status=0):
    return common.observed(CommandOutput(status, "", errors))


def test_a_failed_command_is_quoted_by_its_error_and_not_by_its_last_line():
    seen = printing("starting\ncp: Permission denied\ncleaning up\ndone\n", status=2)
    assert seen.regression_from(printing("")) == Fault(
        "ends with status 2", "cp: Permission denied"
    )


def test_only_a_new_kind_of_error_is_a_regression():
    baseline = printing("10:00 mail: not found")
    assert printing("10:05 mail: not found\nhalf way").regression_from(baseline) is None
    assert printing("").regression_from(baseline) is None
    worse = printing("10:05 mail: not found\ndump: Permission denied")
    assert worse.regression_from(baseline) == Fault("prints an error", "dump: Permission denied")


@pytest.mark.parametrize(
    ("before", "after", "is_worse"), [(1, 1, False), (1, 0, False), (0, 1, True), (1, 126, True)]
)
def test_a_status_that_is_no_fault_counts_only_if_it_is_a_new_failure(before, after, is_worse):
    assert bool(Observation(status=after).regression_from(Observation(status=before))) is is_worse


def wrote(size=2000, readers=""):
    return {"/srv/dump-0": Output("/srv/dump-7", size, readers)}


@pytest.mark.parametrize(
    ("before", "after", "fault"),
    [
        (wrote(), wrote(size=0), Fault("leaves /srv/dump-7 empty")),
        (
            wrote(readers="web"),
            wrote(),
            Fault("writes /srv/dump-7 so that the group web cannot read it"),
        ),
        (wrote(size=0), wrote(size=0), None),
        (wrote(), wrote(size=63), Fault("writes 63 bytes to /srv/dump-7, where it wrote 2000")),
        (wrote(), wrote(size=1500), None),
        (wrote(), wrote(readers="web"), None),
        (wrote(), {}, None),  # a service may have written it, and not the job
        ({}, wrote(size=0), None),
    ],
)
def test_an_output_is_spoiled_if_it_is_now_empty_or_closed_to_its_group(before, after, fault):
    assert spoiled_output(before, after) == fault
    assert Observation(outputs=after).regression_from(Observation(outputs=before)) == fault


def test_a_services_old_error_hides_no_new_one_and_a_failed_connection_is_none():
    def logged(*lines):
        entries = [{"PRIORITY": "3", "MESSAGE": line} for line in lines]
        return Observation(errors=services.errors_among(entries))

    before = logged("module 12 is not loaded")
    assert not logged("module 13 is not loaded", "cannot connect to db").regression_from(before)
    worse = logged("module 12 is not loaded", "driver mode 1 not supported")
    assert worse.regression_from(before).quote == "driver mode 1 not supported"


@pytest.mark.parametrize(
    ("table", "runs"),
    [
        ("0 1 * * * root dump a\n0 1 * * * root dump b", "dump a"),
        ("X=1\n0 1 * * * root nice dump a\n0 1 * * * root dump b", "nice dump a"),
        ("0 1 * * * root dump b", "dump a"),
        ("0 1 * * * root true\n0 1 * * * root dump a\n0 1 * * * root dump b", "dump a"),
    ],
)
def test_a_job_runs_as_a_fix_has_edited_it_and_a_removed_one_still_runs(table, runs):
    job = CronJob("/etc/cron.d/dumps", 1, "root", "dump a", "0 1 * * *")
    now = cron_jobs.as_it_is_now(job, ("dump b",), cron.parse(table, job.path))
    assert now.command == runs


def test_a_job_whose_script_was_edited_must_still_write_its_file():
    script = Path("dump").resolve()
    script.write_text("#!/bin/sh\ndump > /srv/all.sql\n")
    written = {"/srv/all.sql": Output("/srv/all.sql", 9, "")}
    baseline = Observation(outputs=written, definition=JobDefinition.of([f"nice {script}"]))
    assert Observation(definition=baseline.definition).regression_from(baseline) is None

    script.write_text("#!/bin/sh\nexit 0\n")
    silenced = Observation(definition=JobDefinition.of([f"nice {script}"]))
    assert silenced.regression_from(baseline) == Fault("no longer writes /srv/all.sql")


@pytest.mark.parametrize(
    ("edited", "fault"),
    [
        ("sort a > b", Fault("no longer runs md5sum")),
        ("sort a > b; true # md5sum b", Fault("no longer runs md5sum")),
        ("sort a > b; /usr/bin/md5sum b", None),
        ("sort a > b; sudo sha256sum b", None),
    ],
)
def test_a_job_may_lose_a_wrapper_or_swap_a_program_but_not_drop_one(edited, fault):
    baseline = Observation(definition=JobDefinition.of(["sort a > b; env md5sum b"]))
    assert Observation(definition=JobDefinition.of([edited])).regression_from(baseline) == fault
