"""Could the accounts that nobody watches still log in next week?"""

from __future__ import annotations

import glob
import os
import re
import time
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.daemons.common.registry import DAEMONS
from gemma_forge.on_host.probes import selinux
from gemma_forge.on_host.system import accounts, files
from gemma_forge.on_host.system.commands import run

DAYS_AHEAD = 7


def faults(account: str, service_users: Sequence[str]) -> list[str]:
    shadow = accounts.shadow()
    unattended = {account, "root", *service_users, *_with_keys_or_jobs()}
    found = [f for name in sorted(unattended & shadow.keys()) for f in _ageing(shadow[name])]
    found += [f"faillock has locked {name} out" for name in _locked_out() if name in unattended]
    found += [fault for daemon in DAEMONS for fault in daemon.login_faults()]
    return [*found, *selinux.sudo_faults()]


def password_age(account: str) -> int | None:
    """In days. None for an account without a password, which cannot expire."""
    entry = accounts.shadow().get(account)
    return _age(entry.last_change) if entry and entry.password.startswith("$") else None


def _age(changed: int | None) -> int:
    """The installer records no date. PAM before 1.6, as on Rocky 9, then counts from 1970."""
    return _today() - (changed or 0)


def _today() -> int:
    return int(time.time() // 86400)


def _with_keys_or_jobs() -> Iterator[str]:
    for user in accounts.users().values():
        if os.path.exists(f"{user.home}/.ssh/authorized_keys"):
            yield user.name
    yield from map(os.path.basename, glob.glob("/var/spool/cron/*"))


def _ageing(entry: accounts.ShadowEntry) -> Iterator[str]:
    name, changed, longest = entry.name, entry.last_change, entry.max_days
    if entry.expires is not None and entry.expires <= _today() + DAYS_AHEAD:
        yield f"the account {name} expires within a week"
    if changed == 0 or (longest is not None and _age(changed) + DAYS_AHEAD >= longest):
        is_dated = changed is not None
        when = "expires within a week" if is_dated else "has no date, and so counts as expired"
        yield f"the password of {name} {when}, which stops its logins and jobs"
    if entry.password.startswith("!$"):
        yield f"the password of {name} is locked"


def _locked_out() -> Iterator[str]:
    limit = re.search(r"^deny\s*=\s*(\d+)", files.text_of("/etc/security/faillock.conf"), re.M)
    for name, tally in re.findall(r"^(\S+):\n((?:.+[^:]\n)*)", run(["faillock"]).stdout, re.M):
        if len(re.findall(r" V$", tally, re.M)) >= (int(limit[1]) if limit else 3) > 0:
            yield name
