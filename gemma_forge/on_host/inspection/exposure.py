"""Describe what the host has that a known risk would hit, as evidence for a plan."""

from __future__ import annotations

import glob
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable

from gemma_forge.on_host.daemons import audit, sudo
from gemma_forge.on_host.daemons.common.reader import NoAnswerError, Source
from gemma_forge.on_host.daemons.platform import selinux
from gemma_forge.on_host.inspection import inventory, site_facts
from gemma_forge.on_host.system import accounts, files
from gemma_forge.protocol.messages.forecast import Exposure
from gemma_forge.protocol.wording import some

_MOST_NAMED = 8
_DAY = 86400
_LOCAL_SOURCES = {"files", "systemd", "compat", "altfiles"}  # of accounts, in nsswitch.conf


def describe(exposure: Exposure) -> str:
    """Return one sentence, without its full stop."""
    try:
        return _DESCRIBERS[exposure]()
    except (NoAnswerError, OSError):
        return f"the host did not tell of its {exposure.value}"


def _listed(heading: str, names: Iterable[str], if_none: str) -> str:
    distinct = list(dict.fromkeys(names))
    return f"{heading}: {some(distinct, _MOST_NAMED)}" if distinct else if_none


def _sudo_without_password() -> str:
    rights = (right for right in sudo.rights(Source()) if not right.needs_password)
    names = (f"{right.who} ({right.line.where})" for right in rights)
    return _listed("these need no password for sudo", names, "every sudo right needs a password")


def _root_logins() -> str:
    paths = (key.path for key in inventory.authorized_keys() if key.owner == "root")
    return _listed("root has SSH keys in", paths, "root has no authorized SSH key")


def _ssh_keys() -> str:
    names = (f"{key.owner} ({key.kind})" for key in inventory.authorized_keys())
    return _listed("these log in by SSH key", names, "no account has an authorized SSH key")


def _passwords() -> str:
    today = int(time.time() // _DAY)
    entries = (e for e in accounts.shadow().values() if e.password[:1] not in ("", "!", "*"))
    ages = sorted(((today - (e.last_change or today), e.name) for e in entries), reverse=True)
    names = (f"{name} ({age})" for age, name in ages)
    return _listed(
        "these have a password, with its age in days", names, "no account has a password"
    )


def _directory() -> str:
    lines = re.findall(r"(?m)^passwd:([^#\n]*)", files.text_of("/etc/nsswitch.conf"))
    sources = (word for line in lines for word in line.split() if word.isalpha())
    others = (source for source in sources if source not in _LOCAL_SOURCES)
    return _listed("nsswitch.conf also takes accounts from", others, "all accounts are local")


def _ports() -> str:
    names = (f"{port} ({who or 'the kernel'})" for port, who in site_facts.listeners().items())
    return _listed("other hosts can reach", names, "no port listens for other hosts")


def _unpackaged_code() -> str:
    if_none = "no service or job was found to run code that no package brought"
    return _listed("services and jobs run this unpackaged code", site_facts.unpackaged(()), if_none)


def _usb_devices() -> str:
    paths = sorted(glob.glob("/sys/bus/usb/devices/*/product"))
    names = (files.text_of(path).strip() for path in paths)
    return _listed("these are plugged in, and stay allowed", names, "no USB device is plugged in")


def _audit_disk() -> str:
    folder = os.path.dirname(audit.log_file())
    disk = shutil.disk_usage(folder)
    point = os.path.realpath(folder)
    while not os.path.ismount(point):
        point = os.path.dirname(point)
    where = "on a file system of its own" if point == folder else f"on the file system {point}"
    free = f"{disk.free / (1 << 30):.1f} GB free ({disk.free / max(disk.total, 1):.0%})"
    return f"the audit log is in {folder}, {where}, with {free}"


def _selinux_mode() -> str:
    return f"SELinux is {selinux.running_mode()} now"


_DESCRIBERS: dict[Exposure, Callable[[], str]] = {
    Exposure.SUDO_WITHOUT_PASSWORD: _sudo_without_password,
    Exposure.ROOT_LOGINS: _root_logins,
    Exposure.SSH_KEYS: _ssh_keys,
    Exposure.PASSWORDS: _passwords,
    Exposure.DIRECTORY: _directory,
    Exposure.PORTS: _ports,
    Exposure.UNPACKAGED_CODE: _unpackaged_code,
    Exposure.USB_DEVICES: _usb_devices,
    Exposure.AUDIT_DISK: _audit_disk,
    Exposure.SELINUX_MODE: _selinux_mode,
}
