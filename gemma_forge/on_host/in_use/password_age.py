"""Accounts that work unattended, so that nobody is there to renew their password.

PAM refuses an account whose password has expired, although no password was asked for. That ends its
cron and at jobs, its services that have a `PAMName`, and its logins by key. A limit on inactivity
in /etc/shadow counts from that day, so it ends nothing earlier. pam_lastlog's own limit can.

`su` and `runuser` from root's jobs, and a user's own systemd, do not mind the password's age.
"""

from __future__ import annotations

import contextlib
import datetime
import glob
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gemma_forge.on_host.in_use.use import MOST_NAMED, Harm, Use, UseContext
from gemma_forge.on_host.system import accounts, cron, files
from gemma_forge.on_host.system.accounts import ShadowEntry
from gemma_forge.on_host.system.commands import run
from gemma_forge.protocol.conventions import MAXIMUM_AGE
from gemma_forge.protocol.messages.in_use import RuleDemand

_RULE = "accounts_password_set_max_life_existing"
_NO_LIMIT = 10_000  # shadow's tools show this many days or more as "never"
_PERSON_DAYS = 90  # someone who had a terminal within this time will be asked for a new password
_ADMINISTRATORS = ("wheel", "sudo")
_PAM_FILES = ("crond", "sshd", "system-auth", "password-auth")
_LASTLOG_LIMIT = re.compile(r"(?m)^-?account\s.*\bpam_lastlog\.so\b(?:.*\binactive=(\d+))?")
_LASTLOG_DEFAULT_DAYS = 90
_DAY = 86400
_LAST_DAY = (datetime.date.max - datetime.date(1970, 1, 1)).days


class PasswordAge(Use):
    has_a_way_around = True  # it judges each account as it is after the script

    def __init__(self, context: UseContext) -> None:
        self._users = accounts.users()
        self._work = _unattended_work(context, self._users)
        self._shadow_text = ""
        self._entries: list[ShadowEntry] = []

    def harm_of_rule(self, rule: RuleDemand) -> str | None:
        limit = rule.values.get(MAXIMUM_AGE, "")
        if rule.id != _RULE or not limit.isdecimal():
            return None
        stops = []
        for entry in self._shadow():
            # The rule is only about accounts that have a password.
            if entry.password and not entry.password.startswith(("!", "*")):
                day = _stop_day(replace(entry, max_days=int(limit)))
                earlier = _stop_day(entry)
                if day is not None and (earlier is None or day < earlier):
                    stops.append((day, entry.name))
        if not stops:
            return None
        said = [self._stop(name, day) for day, name in sorted(stops)[:MOST_NAMED]]
        if len(stops) > MOST_NAMED:
            said.append(f"do the same to {len(stops) - MOST_NAMED} more")
        return ", and ".join(said)

    def harms(self) -> Iterator[Harm]:
        for entry in self._shadow():
            if (day := _stop_day(entry)) is not None:
                yield Harm(f"the last day of {entry.name}", self._stop(entry.name, day), day)
        if (limit := _lastlog_limit()) is not None:
            for name in self._work:
                uid = self._users[name].uid
                if uid and (last := accounts.last_login(uid)):  # it spares root, and who never came
                    day = last // _DAY + limit + 1
                    yield Harm(f"the inactivity of {name}", self._stop(name, day), day)

    def _shadow(self) -> list[ShadowEntry]:
        """Return the unattended accounts' entries. The file is parsed only if it has changed."""
        if (text := files.text_of(accounts.SHADOW)) != self._shadow_text:
            entries = accounts.parse_shadow(text).values()
            self._shadow_text, self._entries = text, [e for e in entries if e.name in self._work]
        return self._entries

    def _stop(self, name: str, day: int) -> str:
        date = datetime.date(1970, 1, 1) + datetime.timedelta(days=min(day, _LAST_DAY))
        when = f"on {date}" if day > _today() else "at once"
        work = " and its ".join(self._work[name])
        return f"expire the account {name} {when}, which ends its {work}"


def _today() -> int:
    return int(time.time() // _DAY)


def _stop_day(entry: ShadowEntry) -> int | None:
    """Return the first day from today on when PAM refuses the account, or None if it never does.

    A password with no date counts from 1970. One with a date in the future has no age.
    """
    days = [] if entry.expires is None else [entry.expires]
    changed = entry.last_change or 0
    if entry.last_change == 0:
        days.append(0)
    elif entry.max_days is not None and entry.max_days < _NO_LIMIT and changed <= _today() + 1:
        days.append(changed + entry.max_days + 1)
    return max(min(days), _today()) if days else None


def _lastlog_limit() -> int | None:
    """Return after how many days without a login pam_lastlog refuses an account, if it does."""
    stacks = "\n".join(files.text_of(f"/etc/pam.d/{name}") for name in _PAM_FILES)
    limits = [int(days or _LASTLOG_DEFAULT_DAYS) for days in _LASTLOG_LIMIT.findall(stacks)]
    return min(limits, default=None)


def _unattended_work(
    context: UseContext, users: Mapping[str, accounts.User]
) -> dict[str, list[str]]:
    """Describe, by account, the work that goes through PAM with nobody at a keyboard."""
    work: dict[str, list[str]] = {}
    through_pam = [job for job in context.cron_jobs if cron.pam_service(job)]
    for account, job in {job.account: job for job in reversed(through_pam)}.items():
        work[account] = [f"cron jobs ({job.place})"]
    for account in _with_at_jobs(users):
        work.setdefault(account, []).append("at jobs")
    for service in context.services:
        if service["PAMName"] not in ("", "systemd-user"):
            work.setdefault(service["User"] or "root", []).append(f"unit {service['Id']}")
    # The automation account has a guard of its own: each run logs in, and warns a week ahead.
    with_keys = [name for name in _with_keys(context, users) if name != context.account]
    people = _people(with_keys) if with_keys else set()
    for account in with_keys:
        if account not in people:
            work.setdefault(account, []).append("logins by key")
    return {account: what for account, what in work.items() if account in users}


def _with_at_jobs(users: Mapping[str, accounts.User]) -> list[str]:
    owners = set()
    for path in glob.glob("/var/spool/at/[a-zA-Z]" + "[0-9a-f]" * 13):
        with contextlib.suppress(OSError):
            owners.add(os.stat(path).st_uid)
    return [user.name for user in users.values() if user.uid in owners]


def _with_keys(context: UseContext, users: Mapping[str, accounts.User]) -> Iterator[str]:
    """Yield the accounts that have a key in one of the files in which sshd looks for it."""
    settings = context.settings_of("sshd")
    patterns = [p for s in settings if s.name == "authorizedkeysfile" for p in s.value.split()]
    patterns = patterns or [".ssh/authorized_keys"]
    for user in users.values():
        # The account owns these files, and could make one huge. So they are not read.
        if any(map(os.path.getsize, accounts.key_files(patterns, user.name, user.uid, user.home))):
            yield user.name


def _people(names: list[str]) -> set[str]:
    """Tell which of these accounts a person uses, who would be asked for a new password in time.

    Such an account has had a terminal lately, or is an administrator's whose sudo asks for the
    password.
    """
    logins = run(["last", "--fullnames", "--since", f"-{_PERSON_DAYS}days"], 20).stdout
    people = set(re.findall(r"(?m)^(\S+) +(?:pts/|tty)", logins))
    groups = accounts.parse_group(files.text_of(accounts.GROUP))
    members = {name for group in groups if group.name in _ADMINISTRATORS for name in group.members}
    for name in members.intersection(names) - people:
        rights = run(["sudo", "--list", "--other-user", name], 20).stdout
        if "may run" in rights and not re.search(r"NOPASSWD: ALL|!authenticate", rights):
            people.add(name)
    return people
