"""Restore which systemd units run, and have services read their restored configuration."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections.abc import Callable, Iterable

from gemma_forge.on_host.attribution import unit_causes
from gemma_forge.on_host.attribution.runtime import TargetState
from gemma_forge.on_host.daemons.common import reloads
from gemma_forge.on_host.daemons.common.registry import DAEMONS
from gemma_forge.on_host.restore import firewall_restore
from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.system import (
    current_boot,
    processes,
    sysctls,
    units,
)
from gemma_forge.on_host.system.commands import run
from gemma_forge.on_host.system.units import Unit
from gemma_forge.on_host.tracing.steps import Author

_UNIT_SECONDS = 180
_NEVER_RESTARTED = re.compile(r"dbus|systemd-|.*getty")  # a restart of these would end logins


class UnitRestore:
    """Restores the units, once the files are restored.

    `has_systemd_looked` tells whether systemd may have read its unit files since the changes began.
    """

    def __init__(self, file_restore: FileRestore, has_systemd_looked: Callable[[], bool]) -> None:
        self.ended_units: set[str] = set()  # stopped, because their unit files or programs went
        self._files = file_restore
        self._has_systemd_looked = has_systemd_looked

    def run(self, target: TargetState, restored_paths: set[str]) -> None:
        """Stop, start and reload units until they are as the target has them."""
        is_reloaded = any(path.startswith("/etc/NetworkManager/") for path in restored_paths)
        with contextlib.ExitStack() as stack:
            # When NetworkManager reloads, it replaces a resolv.conf that someone wrote by hand.
            if is_reloaded or "NetworkManager.service" in target.keys("units"):
                stack.enter_context(self._files.guarding("/etc/resolv.conf"))
            if self._has_systemd_looked() or any(map(reloads.is_of_units, restored_paths)):
                units.reload()
            _wake_frozen()
            self._end_removed_units(target)
            stop_started(target)
            self.leave_stopped_by_others(target, units.read())
            _start_and_reload(target, restored_paths)

    def leave_stopped_by_others(self, target: TargetState, now: dict[str, Unit]) -> None:
        """Stop expecting a unit to run if someone else has told it to stop meanwhile.

        That does not hold for a unit that stopped because one of the fixes' units did.
        """
        if stopped := {n for n in target.running if n in now and not now[n].running}:
            ours = target.keys("units") | target.keys("mounts") | self.ended_units
            ours |= target.running.keys() & set(map(os.path.basename, self._removed_paths()))
            others = stopped - unit_causes.of_fixes(ours, (), stopped)
            target.let_stop(
                [n for n in others if unit_causes.was_told_to_stop(target.running[n].invocation)]
            )

    def _end_removed_units(self, target: TargetState) -> None:
        """Stop the units whose unit files or programs the restore removed, whoever started them."""
        names = unit_causes.left_without(self._removed_paths())
        self.ended_units |= names
        target.let_stop(names)
        _systemctl(target, "stop", names)
        _systemctl(target, "reset-failed", names)

    def _removed_paths(self) -> set[str]:
        """List the paths that the restore, or a command that it ran, has taken away."""
        own = (step for step in self._files.journal.steps() if step.author is Author.RESTORE)
        paths = {path for step in own for path in (step.path, step.source) if path}
        return {path for path in paths if not os.path.lexists(path)}


def reload_policies(target: TargetState, restored_paths: set[str]) -> None:
    """Load SELinux's and fapolicyd's restored rules, which may be what denies a service."""
    is_policy = re.compile(r"/etc/selinux/[^/]+/policy/").match
    if any(map(is_policy, restored_paths)) and os.path.exists(sysctls.ENFORCE):
        run(["load_policy"])
    if any(path.startswith("/etc/fapolicyd/") for path in restored_paths):
        _systemctl(
            target, "try-restart", ["fapolicyd.service"] if processes.pids_of("fapolicyd") else []
        )


def stop_started(target: TargetState) -> None:
    """Stop the units that the fixes started, and clear the failures that this stop causes.

    A job that is stopped halfway counts as failed. So does a command from `systemd-run` that was
    waiting for it, which is how a package's trigger starts a job in the background.
    """
    now = units.read()
    if started := units.started(target.part("units", now), now):
        _systemctl(target, "stop", started)
        after = units.read()
        failed = _failed(after) - _failed(now)
        _systemctl(
            target, "reset-failed", [n for n in failed if n in started or after[n].transient]
        )


def cancel_shutdown(target: TargetState) -> None:
    """Cancel a shutdown that a fix has scheduled."""
    if target.cancels_shutdown and current_boot.shutdown_is_scheduled():
        run(["shutdown", "-c"])


def _start_and_reload(target: TargetState, restored_paths: set[str]) -> None:
    """Start what stopped, and make what kept running read its restored configuration."""
    now = units.read()
    before = target.part("units", now)
    _systemctl(target, "reset-failed", _failed(now) - _failed(before))
    steady = {name: unit for name, unit in now.items() if unit.running and name in before}
    restarted = {
        name
        for name, unit in steady.items()
        if restored_paths and unit.pid and unit.invocation != before[name].invocation
        if not _NEVER_RESTARTED.match(name)
    }
    # Starting comes first, as it ends an outage, and a reload may hang.
    _systemctl(target, "start", units.stopped(before, now))
    _systemctl(target, "try-restart", restarted)
    _systemctl(target, "reload", set(reloads.of(restored_paths, steady)) - restarted)
    unable = {n for n in reloads.reading(restored_paths, steady) if not steady[n].can_reload}
    _run_own_commands("reload", unable - restarted)


def _systemctl(target: TargetState, verb: str, names: Iterable[str]) -> None:
    """Run a verb of systemctl on these units.

    The firewall's units get a call of their own, so that its rules are read just before that call.
    """
    every = set(names)
    for names in filter(None, (every & firewall_restore.UNITS, every - firewall_restore.UNITS)):
        with firewall_restore.sparing(target, reloaded=names if verb == "reload" else ()):
            failed = not units.control(verb, names, _UNIT_SECONDS)
        if failed:
            _run_own_commands(verb, names)


def _run_own_commands(verb: str, unit_names: set[str]) -> None:
    """Use a daemon's own command for a verb that its unit refuses, as auditd's does."""
    for daemon in DAEMONS:
        if f"{daemon.name}.service" in unit_names and verb in daemon.own_commands:
            run(daemon.own_commands[verb])


def _wake_frozen() -> None:
    """Continue the services' processes that were stopped by a signal such as SIGSTOP."""
    for pid in processes.frozen_in_services():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def _failed(units: dict[str, Unit]) -> set[str]:
    return {name for name, unit in units.items() if unit.state == "failed"}
