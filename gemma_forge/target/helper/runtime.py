"""Put packages, units, kernel settings and mount options back."""

from __future__ import annotations

import contextlib
from pathlib import Path

from . import state
from .commands import run
from .state import Unit

_DNF_SECONDS = 300


def _systemctl(verb: str, names: list[str]) -> None:
    if names:
        run(["systemctl", verb, "--", *names], 180)


def restore_packages(before: dict[str, str]) -> None:
    """By name, so that scriptlets run. Exact versions come back with the files."""
    wanted = set(before.values())
    if added := set(state.packages().values()) - wanted:
        keep_dependencies = "--setopt=clean_requirements_on_remove=False"
        run(["dnf", "remove", "-y", keep_dependencies, *sorted(added)], _DNF_SECONDS)
    if removed := wanted - set(state.packages().values()):
        run(["dnf", "install", "-y", *sorted(removed)], _DNF_SECONDS)


def stop_new_units(before: dict[str, Unit]) -> None:
    _systemctl("stop", state.started(before, state.units()))


def restore_units(before: dict[str, Unit], restored_paths: list[str]) -> None:
    """Start what stopped, and make what kept running read its restored configuration."""
    run(["systemctl", "daemon-reload"])
    now = state.units()
    stopped = state.stopped(before, now)
    failed = [name for name, unit in now.items() if unit.state == "failed"]
    _systemctl(
        "reset-failed", [n for n in failed if n not in before or before[n].state != "failed"]
    )
    steady = [name for name, unit in now.items() if unit.running and name in before]
    restarted = [n for n in steady if restored_paths and now[n].invocation != before[n].invocation]
    # /etc/ssh belongs to sshd and /etc/rsyslog.d to rsyslog. A needless reload does no harm.
    topics = tuple(
        {path.split("/")[2].split(".")[0] for path in restored_paths if path.startswith("/etc/")}
        - {""}
    )
    _systemctl("try-restart", restarted)
    _systemctl("reload", [n for n in steady if now[n].can_reload and n.startswith(topics)])
    _systemctl("start", stopped)


def restore_sysctls(before: dict[str, str]) -> None:
    for key in state.altered(before, state.sysctls()):
        with contextlib.suppress(OSError):
            Path("/proc/sys", key).write_text(before[key], errors="surrogateescape")


def restore_mounts(before: dict[str, str]) -> None:
    for point in state.altered(before, state.mounts()):
        options = f"remount,bind,{before[point]}"
        run(["mount", "--options-mode=ignore", "-o", options, point])
