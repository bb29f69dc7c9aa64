"""Could the accounts that nobody watches still log in next week?"""

from __future__ import annotations

import glob
import os
import re
import time
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.probes import selinux
from gemma_forge.on_host.system import accounts, files
from gemma_forge.on_host.system.commands import run

DAYS_AHEAD = 7
_PAM_SERVICES = ("sshd", "sudo", "login", "su", "passwd", "crond", "system-auth", "password-auth")
_PAM_LINE = re.compile(
    r"(?P<optional>-)?(auth|account|password|session)\s+"
    r"(?P<control>required|requisite|sufficient|optional|include|substack|\[[^\]]*\])\s+"
    r"(?P<module>\S+)",
    re.IGNORECASE,
)


def faults(account: str, service_users: Sequence[str]) -> list[str]:
    shadow = accounts.shadow()
    unattended = {account, "root", *service_users, *_with_keys_or_jobs()}
    found = [f for name in sorted(unattended & shadow.keys()) for f in _ageing(shadow[name])]
    found += [f"faillock has locked {name} out" for name in _locked_out() if name in unattended]
    for service in _PAM_SERVICES:
        found += pam_faults("/etc/pam.d", service)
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


def pam_faults(folder: str, service: str) -> Iterator[str]:
    """A login by key skips the `auth` lines, and no probe changes a password."""
    lines = files.text_of(f"{folder}/{service}").replace("\\\n", " ").splitlines()
    refused = False
    for line in filter(None, (line.split("#")[0].strip() for line in lines)):
        if line.startswith("@include"):
            continue
        if not (parsed := _PAM_LINE.match(line)):
            yield f"PAM cannot read this line of {service}: {line}"
            continue
        module = parsed["module"]
        if parsed["control"] in ("include", "substack"):
            present = os.path.exists(os.path.join(folder, module))
        else:
            places = ("/usr/lib64/security", "/usr/lib/*/security")
            present = any(glob.glob(os.path.join(place, module)) for place in places)
        if not (present or parsed["optional"] or parsed["control"] == "optional"):
            yield f"PAM's {service} needs {module}, which is missing"
        if line.startswith(("auth", "-auth")):
            if refused and module in ("pam_sss.so", "pam_krb5.so", "pam_winbind.so"):
                yield f"PAM's {service} refuses directory users before it reaches {module}"
            refused |= module == "pam_deny.so" or "authfail" in line.split()
