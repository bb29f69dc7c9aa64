"""Read cron's tables, and the scripts that it runs each hour, day, week or month."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from gemma_forge.on_host.system import files

_WHEN = r"\s*-?(?P<schedule>@\w+|[\d*~]\S*(?:[ \t]+\S+){4})[ \t]+"
_SYSTEM_LINE = re.compile(rf"{_WHEN}(?P<account>\S+)[ \t]+(?P<command>.*)")
_OWN_LINE = re.compile(rf"{_WHEN}(?P<command>.*)")
_VARIABLE = re.compile(r"""\s*([A-Za-z_]\w*)\s*=\s*(["']?)(.*?)\2\s*""")
_IGNORED_FILE = re.compile(r"#.*|.*(~|\.rpm(save|orig|new))")  # as by cronie
_PERIODS = ("hourly", "daily", "weekly", "monthly")
_STARTS_PERIODIC_SCRIPTS = re.compile(r"run-parts\b.*/etc/cron\.\w+|\banacron\b|/0anacron\b")


@dataclass(frozen=True)
class CronJob:
    """One job of a table, or one periodic script."""

    path: str
    line: int  # 0 for a script
    account: str
    command: str = field(repr=False)  # it may hold a secret
    schedule: str = ""  # five fields, or a word such as @daily
    environment: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path

    @property
    def starts_periodic_scripts(self) -> bool:
        """Tell whether this is how cron runs the `periodic_scripts`, and no job of its own."""
        return bool(_STARTS_PERIODIC_SCRIPTS.search(self.command))


def jobs() -> list[CronJob]:
    """List the jobs of /etc/crontab, /etc/cron.d and each account's own table."""
    found = []
    for path in ("/etc/crontab", *_files_in("/etc/cron.d")):
        found += parse(files.text_of(path), path)
    for path in (*_files_in("/var/spool/cron"), *_files_in("/var/spool/cron/crontabs")):
        found += parse(files.text_of(path), path, os.path.basename(path))
    return found


def periodic_scripts() -> list[CronJob]:
    """List the programs in /etc/cron.daily and the like. They run as root."""
    return [
        CronJob(path, 0, "root", shlex.quote(path), f"@{period}")
        for period in _PERIODS
        for path in _files_in(f"/etc/cron.{period}")
        if os.path.isfile(path) and os.access(path, os.X_OK)
    ]


def pam_service(job: CronJob) -> str:
    """Name the PAM service that must admit the job's account, or return "" if none must.

    Rocky's cronie asks none for root's jobs under /etc. Debian's cron always asks.
    """
    if os.path.exists("/etc/pam.d/cron"):
        return "cron"
    return "" if job.account == "root" and job.path.startswith("/etc/") else "crond"


def parse(text: str, path: str, owner: str | None = None) -> list[CronJob]:
    """Parse one table. Without an `owner`, each line names its account."""
    found = []
    variables: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if variable := _VARIABLE.fullmatch(line):
            variables = {**variables, variable[1]: variable[3]}
        elif job := (_OWN_LINE if owner else _SYSTEM_LINE).fullmatch(line):
            account = owner or job["account"]
            found.append(CronJob(path, number, account, job["command"], job["schedule"], variables))
    return found


def _files_in(folder: str) -> list[str]:
    paths = sorted(glob.glob(f"{folder}/*"))
    return [path for path in paths if not _IGNORED_FILE.fullmatch(os.path.basename(path))]
