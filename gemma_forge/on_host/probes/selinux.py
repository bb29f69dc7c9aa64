"""Settings with which SELinux would stop the next boot, or somebody's sudo."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gemma_forge.on_host.daemons.accounts import Account, local_accounts
from gemma_forge.on_host.daemons.common.reader import Source
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.commands import run

_CONTEXT = "/sys/fs/selinux/context"


def _config() -> dict[str, str]:
    return dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(\w+)", files.text_of("/etc/selinux/config")))


def boot_faults() -> Iterator[str]:
    """systemd then freezes, before it can reboot."""
    config = _config()
    name = config.get("SELINUXTYPE", "targeted")
    is_enforced = config.get("SELINUX", "").lower() == "enforcing" and os.path.exists(_CONTEXT)
    if is_enforced and not glob.glob(f"/etc/selinux/{name}/policy/policy.*"):
        yield f"SELinux would enforce the policy {name}, which is not installed"


def sudo_faults() -> Iterator[str]:
    """sudo fails where its line names a role that the account's SELinux user lacks."""
    if not os.path.exists(_CONTEXT):
        return
    policy = json.loads(run(["cvtsudoers", "-f", "json", "-e", "/etc/sudoers"]).stdout or "{}")
    mapping = files.text_of(f"/etc/selinux/{_config().get('SELINUXTYPE')}/seusers")
    users = dict(re.findall(r"(?m)^([^#:\s]+):(\w+)", mapping))
    for account in local_accounts(Source()):
        wanted = _options_for_everything(account, policy)
        user = _user_of(account, users)
        if {"role", "type"} <= wanted.keys() and not _is_valid(
            user, wanted["role"], wanted["type"]
        ):
            yield f"sudo would fail for {account.name}: {user} lacks the role {wanted['role']}"


def _options_for_everything(account: Account, policy: Mapping[str, Any]) -> dict[str, Any]:
    """The last line that lets it run everything counts. Newer sudos list the role as an option."""
    names = [{"username": account.name}, {"username": "ALL"}]
    names += [{"usergroup": group} for group in account.groups]
    found = {}
    for entry in policy.get("User_Specs", ()):
        if any(member in names for member in entry["User_List"]):
            for spec in (s for s in entry["Cmnd_Specs"] if {"command": "ALL"} in s["Commands"]):
                listed = (*spec.get("Options", ()), *spec.get("SELinux_Spec", ()))
                found = {name: value for one in listed for name, value in one.items()}
    return found


def _user_of(account: Account, users: Mapping[str, str]) -> str:
    names = (account.name, *(f"%{group}" for group in account.groups), "__default__")
    return next((users[name] for name in names if name in users), "")


def _is_valid(user: str, role: str, domain: str) -> bool:
    try:
        with open(_CONTEXT, "wb", buffering=0) as kernel:
            kernel.write(f"{user}:{role}:{domain}:s0".encode())
    except OSError:
        return False
    return True
