"""Bring the host back from some changes, and verify that. What fails does not stop the rest."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from gemma_forge.on_host.attribution import scopes, unit_causes
from gemma_forge.on_host.attribution.runtime import Runtime, TargetState
from gemma_forge.on_host.daemons import reloads
from gemma_forge.on_host.restore import firewall_restore, writer
from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.kept_changes import RpmDatabase
from gemma_forge.on_host.system import (
    compare,
    current_boot,
    files,
    mounts,
    network,
    packages,
    processes,
    rpm_files,
    sysctls,
    units,
)
from gemma_forge.on_host.system.commands import run
from gemma_forge.on_host.system.units import Unit
from gemma_forge.on_host.tracing import coverage
from gemma_forge.on_host.tracing.steps import Author
from gemma_forge.on_host.undo.package_undo import PackageUndo

_DNF_SECONDS = 600
_REBUILD_SECONDS = 600
_UNIT_SECONDS = 180
_NEVER_RESTARTED = re.compile(r"dbus|systemd-|.*getty")  # that would take logins with it

Mounts = dict[str, list[str]]


class Restore:
    """`find_goal` raises while the programs that tell the host's state are broken.

    The first of the `databases` is the checkpoint's. `hidden` are mount points that fixes made.
    `has_systemd_looked` tells whether it may have read the files since the changes began.
    """

    def __init__(
        self,
        find_goal: Callable[[], TargetState],
        file_restore: FileRestore,
        databases: Sequence[RpmDatabase],
        hidden: Sequence[str],
        has_systemd_looked: Callable[[], bool],
    ) -> None:
        self._find_goal = find_goal
        self._files = file_restore
        self._databases = databases
        self._hidden = hidden
        self._has_systemd_looked = has_systemd_looked
        self._goal: TargetState | None = None
        self._restored: set[str] = set()
        self.ended_units: set[str] = set()  # they went with their unit files or programs
        self._left: list[str] = []
        self._other_versions: set[str] = set()  # wanted packages, for which another came back

    def run(self) -> list[str]:
        """Returns what still differs."""
        # The first pass may have to bring back the very programs that the second one needs.
        for _ in range(3):
            self._left = []
            with self._going_on():
                self._goal = self._goal or self._find_goal()
            first_aid = [self._restore_files, self._mend_rpm_database]
            for stage in self._stages(self._goal) if self._goal else first_aid:
                with self._going_on():
                    stage()
            if not self._left:
                break
        return list(dict.fromkeys(self._left))

    def run_for_files(self) -> None:
        """Restore only the files, before a reboot. After it, `run` does the rest and verifies."""
        with self._going_on():
            self._restore_files()

    def _stages(self, goal: TargetState) -> list[Callable[[], None]]:
        return [
            lambda: restore_mounts(lambda now: goal.part("mounts", now)),
            lambda: _stop_started(goal),
            lambda: firewall_restore.drop_new_tables(goal),  # while nft is there
            lambda: self._restore_packages(goal),
            self._restore_files,
            lambda: self._restore_rpm_database(goal),
            self._rebuild,
            lambda: _reload_policies(goal, self._restored),
            lambda: _restore_sysctls(goal),
            lambda: _cancel_shutdown(goal),
            lambda: self._restore_units(goal),
            lambda: _restore_network(goal),
            lambda: firewall_restore.restore(goal),
            lambda: self._verify(goal),
        ]

    @contextlib.contextmanager
    def _going_on(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001  no fault may keep the rest from coming back
            self._left.append(str(error) if isinstance(error, OSError) else repr(error))

    def _restore_files(self) -> None:
        restored, failed = self._files.run(self._hidden)
        self._restored.update(restored)
        self._left += failed

    def _restore_units(self, goal: TargetState) -> None:
        """When NetworkManager reloads, it replaces a resolv.conf that someone wrote by hand."""
        is_reloaded = any(path.startswith("/etc/NetworkManager/") for path in self._restored)
        with contextlib.ExitStack() as stack:
            if is_reloaded or "NetworkManager.service" in goal.keys("units"):
                stack.enter_context(self._files.guarding("/etc/resolv.conf"))
            if self._has_systemd_looked() or any(map(reloads.is_of_units, self._restored)):
                units.reload()
            _wake_frozen()
            self._end_removed_units(goal)
            _stop_started(goal)
            self._leave_stopped_by_others(goal, units.read())
            _restore_units(goal, self._restored)

    def _removed(self) -> set[str]:
        """List the paths that the restore, or a command that it ran, has taken away."""
        own = (step for step in self._files.journal.steps() if step.author is Author.RESTORE)
        paths = {path for step in own for path in (step.path, step.source) if path}
        return {path for path in paths if not os.path.lexists(path)}

    def _end_removed_units(self, goal: TargetState) -> None:
        """End the units that the fixes brought, whoever or whatever has started them."""
        names = unit_causes.left_without(self._removed())
        self.ended_units |= names
        goal.let_stop(names)
        _systemctl(goal, "stop", names)
        _systemctl(goal, "reset-failed", names)

    def _leave_stopped_by_others(self, goal: TargetState, now: dict[str, Unit]) -> None:
        """Leave the units that were told to stop meanwhile, unless one of ours took them along."""
        if stopped := {n for n in goal.running if n in now and not now[n].running}:
            ours = goal.keys("units") | goal.keys("mounts") | self.ended_units
            ours |= goal.running.keys() & set(map(os.path.basename, self._removed()))
            others = stopped - unit_causes.of_fixes(ours, (), stopped)
            goal.let_stop(
                [n for n in others if unit_causes.was_told_to_stop(goal.running[n].invocation)]
            )

    def _rebuild(self) -> None:
        """Have the managers make their files anew, now that the sources are back."""
        if managers := self._files.managers:
            self._left += managers.rebuild(lambda a: self._files.run_command(a, _REBUILD_SECONDS))

    def _wanted_packages(self, goal: TargetState, now: dict[str, str]) -> dict[str, str]:
        wanted = goal.part("packages", now)
        return {key: name for key, name in wanted.items() if key not in self._other_versions}

    def _restore_packages(self, goal: TargetState) -> None:
        """Remove and install packages by name, so that scriptlets run.

        Exact versions come back with the files, where a saved database lists them.
        """
        now, managers = packages.installed(), self._files.managers
        wanted = self._wanted_packages(goal, now)
        added = sorted(set(now.values()) - set(wanted.values()))
        if added and "is needed by" in run(["rpm", "--erase", "--test", *added]).stderr:
            # dnf would remove the packages that need these, too.
            if not self._database_with(wanted):
                self._files.spared |= rpm_files.files_of(added).keys()
        elif added:
            self._dnf(
                goal, ["remove", "--setopt=clean_requirements_on_remove=False"], added, wanted
            )
        if removed := sorted(set(wanted.values()) - set(now.values())):
            self._dnf(goal, ["install", "--setopt=install_weak_deps=False"], removed, wanted)
        if managers and wanted != now:
            self._settle_versions(goal, removed, managers.packages)

    def _settle_versions(
        self, goal: TargetState, reinstalled: list[str], package_undo: PackageUndo
    ) -> None:
        """Accept the versions that dnf has, where no saved database fits. Only an undo does."""
        now = packages.installed()
        wanted = self._wanted_packages(goal, now)
        if not self._database_with(wanted):
            others = rpm_files.other_versions(wanted, now)
            newer = {key for key in others if wanted[key] in reinstalled}
            if older := sorted(others.keys() - newer):  # a fix has updated them
                self._dnf(goal, ["downgrade"], older, wanted)
            self._other_versions |= newer
            self._files.spared |= package_undo.files_removed_with(wanted[key] for key in newer)
            if newer or package_undo.is_by_name:
                self._files.let_commands_stand()

    def _dnf(
        self, goal: TargetState, words: list[str], names: list[str], wanted: dict[str, str]
    ) -> None:
        """dnf does all or nothing. Unless the saved database can stand in, each is tried alone."""
        with contextlib.suppress(OSError), firewall_restore.sparing(goal):
            failed = self._files.run_command(["dnf", *words, "-y", *names], _DNF_SECONDS).status
            for name in names if failed and names[1:] and not self._database_with(wanted) else ():
                self._files.run_command(["dnf", *words, "-y", name], _DNF_SECONDS)
        units.forget_units()

    def _database_with(self, packages: dict[str, str]) -> RpmDatabase | None:
        """Find the saved database that lists these. None does once files are left to dnf."""
        if self._files.managers and self._files.managers.packages.is_by_name:
            return None
        return next((saved for saved in self._databases if saved.packages == packages), None)

    def _restore_rpm_database(self, goal: TargetState) -> None:
        """Put a saved database back where dnf failed, unless someone else has moved a package."""
        now = packages.installed()
        wanted = self._wanted_packages(goal, now)
        if wanted != now and (saved := self._database_with(wanted)):
            self._put_database_back(saved)

    def _mend_rpm_database(self) -> None:
        if run(["rpm", "--version"]).status == 0 and run(["rpm", "--query", "--all"]).status:
            self._put_database_back(self._databases[0])

    def _put_database_back(self, saved: RpmDatabase) -> None:
        folder = coverage.rpm_folder()
        os.makedirs(folder, 0o755, exist_ok=True)
        for path in {f"{folder}/{name}" for name in os.listdir(folder)} - saved.files.keys():
            store_dir.remove(path)
        for path, entry in saved.files.items():
            if entry.is_file:
                writer.replace(path, entry, self._files.vault)
        if units.is_active("fapolicyd.service"):
            run(["fapolicyd-cli", "--update"])  # it hears only of what dnf does

    def _verify(self, goal: TargetState) -> None:
        now = Runtime.read()
        self._leave_stopped_by_others(goal, now.units)
        wanted = goal.whole(now)._replace(packages=self._wanted_packages(goal, now.packages))
        self._left += [item for items in wanted.differences(now).values() for item in items]


def _systemctl(goal: TargetState, verb: str, names: Iterable[str]) -> None:
    """Give the firewall's units a call of their own, so that the rules are read just before it."""
    every = set(names)
    for names in filter(None, (every & firewall_restore.UNITS, every - firewall_restore.UNITS)):
        with firewall_restore.sparing(goal, reloaded=names if verb == "reload" else ()):
            failed = run(["systemctl", verb, "--", *sorted(names)], _UNIT_SECONDS).status
        if failed and "auditd.service" in names:
            _signal_auditd(verb)
        if verb == "start":  # one that is skipped for a condition keeps its version
            units.forget_units()


def _signal_auditd(verb: str) -> None:
    """On RHEL its unit refuses to be stopped or restarted by systemctl."""
    if name := {"stop": "stop", "try-restart": "reload"}.get(verb):
        run(["auditctl", "--signal", name])


def _reload_policies(goal: TargetState, restored_paths: set[str]) -> None:
    """Load SELinux's and fapolicyd's restored rules, which may be what denies a service."""
    is_policy = re.compile(r"/etc/selinux/[^/]+/policy/").match
    if any(map(is_policy, restored_paths)) and os.path.exists(sysctls.ENFORCE):
        run(["load_policy"])
    if any(path.startswith("/etc/fapolicyd/") for path in restored_paths):
        _systemctl(
            goal, "try-restart", ["fapolicyd.service"] if processes.pids_of("fapolicyd") else []
        )


def _stop_started(goal: TargetState) -> None:
    now = units.read()
    _systemctl(goal, "stop", units.started(goal.part("units", now), now))


def _cancel_shutdown(goal: TargetState) -> None:
    if goal.cancels_shutdown and current_boot.shutdown_is_scheduled():
        run(["shutdown", "-c"])


def _wake_frozen() -> None:
    for process in processes.service_processes():
        if process.get("State", "").startswith("T"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(process["Pid"]), signal.SIGCONT)


def _restore_units(goal: TargetState, restored_paths: set[str]) -> None:
    """Start what stopped, and make what kept running read its restored configuration."""
    now = units.read()
    before = goal.part("units", now)
    _systemctl(goal, "reset-failed", _failed(now) - _failed(before))
    steady = {name: unit for name, unit in now.items() if unit.running and name in before}
    restarted = {
        name
        for name, unit in steady.items()
        if restored_paths and unit.pid and unit.invocation != before[name].invocation
        if not _NEVER_RESTARTED.match(name)
    }
    # Starting comes first, as it ends an outage, and a reload may hang.
    _systemctl(goal, "start", units.stopped(before, now))
    _systemctl(goal, "try-restart", restarted)
    _systemctl(goal, "reload", set(reloads.of(restored_paths, steady)) - restarted)


def _failed(units: dict[str, Unit]) -> set[str]:
    return {name for name, unit in units.items() if unit.state == "failed"}


def _restore_sysctls(goal: TargetState) -> None:
    if not goal.keys("sysctls"):
        return
    before = goal.part("sysctls", sysctls.read())
    scope = scopes.joined(map(scopes.of_sysctl, goal.keys("sysctls")))
    paths = [path for path in before if scopes.includes(scope, "sysctls", path)]
    # Writing one (all.forwarding) can set others, so those are looked at again.
    for _ in range(2):
        for path in compare.altered(before, sysctls.read(paths)):
            with contextlib.suppress(OSError):
                Path(path).write_text(before[path], errors="surrogateescape")


def restore_mounts(wanted: Callable[[Mounts], Mounts]) -> None:
    """Restore the points at which `wanted` differs from the host, and the mounts beneath them."""
    before = wanted(now := mounts.read())
    tops = compare.different(before, now)

    def own(mounts: Mounts) -> Mounts:
        return {p: s for p, s in mounts.items() if any(files.is_within(p, top) for top in tops)}

    for point, stack in sorted(now.items(), reverse=True):
        for _ in stack[len(before.get(point, ())) :]:
            run(["umount", "--lazy", point])
    for point in sorted(own(before).keys() - mounts.read().keys()):
        run(["mount", point])
    for point in compare.altered(own(before), now := mounts.read()):
        options = before[point][-1].split()[1]
        if options.startswith("rw") and now[point][-1].split()[1].startswith("ro"):
            run(["mount", "--options-mode=ignore", "-o", "remount,rw", point])
        # Newer releases of mount keep a flag unless its opposite is named. The last word wins.
        cleared = "suid,dev,exec" + ("" if "atime" in options else ",strictatime")
        run(["mount", "--options-mode=ignore", "-o", f"remount,bind,{cleared},{options}", point])


def _restore_network(goal: TargetState) -> None:
    """NetworkManager knows which addresses belong; one that a cluster moved must not come back."""
    before = goal.part("network", now := network.read())
    for name in network.rerouted(before, now):
        if name not in before:
            run(["ip", "route", "delete", *name.split()])
            continue
        link, *addressed = before[name].split()
        run(["ip", "link", "set", "dev", name, link])
        if addressed and network.read().get(name) != before[name]:
            run(["nmcli", "networking", "on"])
            run(["nmcli", "connection", "reload"])
            run(["nmcli", "--wait", "20", "device", "connect", name])
