"""The few ways in which the twin's files differ from the host's. Each function gives its reason.

All are written through the twin's overlays, so they land in its top layer.
"""

from __future__ import annotations

import contextlib
import glob
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from gemma_forge.on_host.daemons.common.registry import DAEMONS
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.twin.resident_messages import PROGRAM, RESIDENT_UNIT, SHARED

# These run jobs by the clock. In the twin a job runs only when it is exercised. `timer` stands for
# all timers.
SCHEDULERS = ("timer", "crond.service", "cron.service", "atd.service", "anacron.service")

_UNITS = "/usr/lib/systemd/system"
_USER_UNITS = "/usr/lib/systemd/user"
_NEVER = f"[Unit]\nConditionPathExists=!{SHARED}\n"
_DROP_IN = "zz-gemma-forge-twin.conf"
_PAM_MODULES = ("/usr/lib*/security", "/usr/lib/*/security")
_LARGE_LOG, _LOG_TAIL = 1 << 20, 256 << 10
_RECENT_SECONDS = 2 * 86400
_RESIDENT = f"""\
[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes
[Service]
ExecStart={sys.executable} -I {PROGRAM} reside
TasksMax=infinity
OOMPolicy=continue
"""
# systemd needs CAP_SYS_ADMIN to give a service these filters on its system calls. Without that it
# forbids the service setuid programs, and from version 255 on it does not start the service at all.
_FILTER_LISTS = "SystemCallFilter SystemCallArchitectures SystemCallLog RestrictAddressFamilies"
_FILTER_SWITCHES = (
    "RestrictNamespaces RestrictRealtime RestrictSUIDSGID MemoryDenyWriteExecute LockPersonality "
    "PrivateDevices ProtectClock ProtectHostname ProtectKernelLogs ProtectKernelModules "
    "ProtectKernelTunables"
)
# It needs that for these mounts too, and would not start the service without them.
_OWN_MOUNTS = "BindPaths BindReadOnlyPaths TemporaryFileSystem LogNamespace"
_NO_SANDBOX = [
    "[Service]",
    *(f"{name}=" for name in f"{_FILTER_LISTS} {_OWN_MOUNTS}".split()),
    *(f"{name}=no" for name in _FILTER_SWITCHES.split()),
]
_SETTINGS = {
    f"{_UNITS}/service.d/zz-gemma-forge-sandbox.conf": "\n".join(_NO_SANDBOX),
    f"{_UNITS}/{RESIDENT_UNIT}": _RESIDENT,
    # A journal on disk would be copied with each saved state.
    f"/usr/lib/systemd/journald.conf.d/{_DROP_IN}": "[Journal]\nStorage=volatile\n",
    # The keeper has set the addresses, and no DHCP server would give them back.
    f"/usr/lib/NetworkManager/conf.d/{_DROP_IN}": "[keyfile]\nunmanaged-devices=*\n",
}


def adapt(root: str, never_run: Iterable[str]) -> None:
    """Make a twin of the host's files, which are mounted at `root`."""
    for path, text in _SETTINGS.items():
        _write(root, path, text)
    wanted = Path(root + os.path.realpath(f"{_UNITS}/sysinit.target.wants"))
    (wanted / RESIDENT_UNIT).symlink_to(f"../{RESIDENT_UNIT}")
    keep_off(root, [*SCHEDULERS, store_dir.WATCHDOG])
    _disarm(root, never_run)
    _keep_logins_unaudited(root)
    _shorten_large_logs(root)
    for daemon in DAEMONS:
        for path, lines in daemon.twin_settings().items():
            with contextlib.suppress(OSError), open(root + os.path.realpath(path), "a") as file:
                file.write(lines)


def keep_off(root: str, units: Iterable[str]) -> None:
    """Keep units from starting, by a condition that is false in the twin. They stay enabled."""
    for unit in units:
        for folder in (_UNITS, _USER_UNITS):
            _write(root, f"{folder}/{unit}.d/{_DROP_IN}", _NEVER)


def _disarm(root: str, never_run: Iterable[str]) -> None:
    """Make sure that nothing in the twin can run what the site has ruled out, not even a job."""
    for name in never_run:
        if name.startswith("/"):
            for path in _files_at(name):
                _write(root, path, "#!/bin/sh\n")  # an empty script, and an empty cron table too
        else:
            keep_off(root, [name])


def _keep_logins_unaudited(root: str) -> None:
    """Put pam_permit in the place of pam_loginuid.

    The STIG's audit rules record the calls of processes that have a login id. The keeper has none,
    as a service, and this keeps a login or a cron job in the twin from getting one.
    """
    for module in (m for folder in _PAM_MODULES for m in glob.glob(f"{folder}/pam_loginuid.so")):
        permit = Path(module).with_name("pam_permit.so").read_bytes()
        Path(root + os.path.realpath(module)).write_bytes(permit)


def _shorten_large_logs(root: str) -> None:
    """Keep only the end of each large log in use. Its first new line would copy all of it."""
    for path in _files_at("/var/log"):
        with contextlib.suppress(OSError):  # it may be rotated meanwhile
            info = os.stat(path)
            is_in_use = time.time() - info.st_mtime < _RECENT_SECONDS
            if info.st_size > _LARGE_LOG and is_in_use:
                with open(path, "rb") as log:
                    log.seek(-_LOG_TAIL, os.SEEK_END)
                    tail = log.read(_LOG_TAIL)
                if b"\0" not in tail:  # the end of a binary log is of no use to its program
                    Path(root + path).write_bytes(tail)


def _files_at(path: str) -> Iterator[str]:
    """Yield the host's plain file at this path, or those in the folder."""
    real = os.path.realpath(path)
    if os.path.isfile(real):
        yield real
    for folder, _, names in os.walk(real):
        paths = (f"{folder}/{name}" for name in names)
        yield from (one for one in paths if os.path.isfile(one) and not os.path.islink(one))


def _write(root: str, path: str, text: str) -> None:
    target = Path(root + os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text)
