"""The schedule and the environment of the jobs in cron's tables."""

import pytest

from gemma_forge.on_host.system import cron

TABLE = """\
# 0 0 * * * root commented out
15 2 * * mon-fri  backup\t/opt/dump --all
PATH = /opt/bin:/usr/bin
GREETING="good morning "
@daily root LANG=C report
PATH='/bin'
-*/5 0~6 1,15 * * root quiet
"""


def test_each_job_has_its_line_schedule_account_and_command():
    jobs = cron.parse(TABLE, "/etc/crontab")
    assert [(job.place, job.schedule, job.account, job.command) for job in jobs] == [
        ("/etc/crontab:2", "15 2 * * mon-fri", "backup", "/opt/dump --all"),
        ("/etc/crontab:5", "@daily", "root", "LANG=C report"),
        ("/etc/crontab:7", "*/5 0~6 1,15 * *", "root", "quiet"),
    ]


def test_a_job_gets_the_variables_that_are_set_above_it():
    assert [job.environment for job in cron.parse(TABLE, "/etc/crontab")] == [
        {},
        {"PATH": "/opt/bin:/usr/bin", "GREETING": "good morning "},
        {"PATH": "/bin", "GREETING": "good morning "},
    ]


def test_an_accounts_own_table_names_no_account():
    [job] = cron.parse("0 3 * * * root cause\n", "/var/spool/cron/ann", "ann")
    assert (job.account, job.command) == ("ann", "root cause")


def test_a_jobs_repr_holds_no_secret():
    [job] = cron.parse("TOKEN=hunter2\n@daily root login hunter2\n", "/etc/crontab")
    assert "hunter2" not in repr(job)


@pytest.mark.parametrize(
    ("command", "starts_them"),
    [
        ("run-parts /etc/cron.hourly", True),
        ("test -x /usr/sbin/anacron || run-parts --report /etc/cron.daily", True),
        ("run-parts /opt/nightly.d", False),
    ],
)
def test_only_crons_own_lines_count_as_starting_the_periodic_scripts(command, starts_them):
    assert cron.CronJob("/etc/crontab", 1, "root", command).starts_periodic_scripts is starts_them


def test_cronie_asks_pam_about_every_job_but_roots_own_under_etc(monkeypatch):
    monkeypatch.setattr(cron.os.path, "exists", lambda path: path == "/etc/pam.d/crond")
    places = [
        ("/etc/cron.d/0hourly", "root"),
        ("/etc/crontab", "etl"),
        ("/var/spool/cron/root", "root"),
    ]
    jobs = [cron.CronJob(path, 1, account, "true") for path, account in places]
    assert list(map(cron.pam_service, jobs)) == ["", "crond", "crond"]
