"""Bring the host to the state of a snapshot, and verify that."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections.abc import Iterable
from pathlib import Path

from . import files, firewall, readers, state
from .commands import run
from .coverage import service_processes
from .files import Tree
from .snapshot import Camera, Runtime, Snapshot
from .state import Unit
from .vault import Vault

_DNF_SECONDS = 600
_NEVER_RESTARTED = re.compile(r"dbus|systemd-|.*getty")  # that would take logins with it


def bring_back(target: Snapshot, camera: Camera, vault: Vault) -> list[str]:
    """Returns what still differs."""
    # The first pass may have to bring back the very programs that the second one needs.
    for _ in range(3):
        try:
            left = _one_pass(target, camera, vault)
        except OSError as error:
            left = [str(error)]
        if not left:
            break
    return left


def _one_pass(target: Snapshot, camera: Camera, vault: Vault) -> list[str]:
    was = target.runtime
    restore_mounts(was.mounts)
    with contextlib.suppress(OSError):
        _systemctl("stop", state.started(was.units, state.units()))
        _drop_new_tables(was.firewall)  # while the package that brought nft is still there
        _restore_packages(was.packages)
    restored, left = _restore_files(target.files, was.mounts, camera, vault)
    if _packages_or_none() != was.packages:
        # No repository had the old version. Its files are back, so its record follows.
        vault.restore(target.rpm_database, camera.rpm_database())
        if run(["systemctl", "is-active", "fapolicyd"]).status == 0:
            run(["fapolicyd-cli", "--update"])  # it hears only of what dnf does
    _restore_sysctls(was.sysctls)
    if state.shutdown_is_scheduled() and not was.shutdown:
        run(["shutdown", "-c"])
    _restore_units(was.units, restored)
    _restore_network(was.network)
    _restore_firewall(was.firewall)
    if restored:  # some services write under /etc when they start or reload
        _, left = _restore_files(target.files, was.mounts, camera, vault)
    return left + [item for items in was.differences(Runtime.read()).values() for item in items]


def _restore_files(
    before: Tree, mounts: dict[str, list[str]], camera: Camera, vault: Vault
) -> tuple[list[str], list[str]]:
    """Returns the paths that differed, and those that still do."""
    now = state.mounts()
    # Under the wrong mount, every file would look new or lost.
    wrong = [p for p in {*mounts, *now} if len(mounts.get(p, ())) != len(now.get(p, ()))]
    hidden = tuple(f"{point}/" for point in wrong)

    def visible(tree: Tree) -> Tree:
        return {path: entry for path, entry in tree.items() if not f"{path}/".startswith(hidden)}

    wanted, found = visible(before), visible(camera.files(before))
    if not (differed := files.changed(wanted, found)):
        return [], []
    vault.restore(wanted, found)
    return differed, files.changed(wanted, visible(camera.files(before)))


def _systemctl(verb: str, names: Iterable[str]) -> None:
    if names := list(names):
        if run(["systemctl", verb, "--", *names], 180).status and "auditd.service" in names:
            _signal_auditd(verb)
        state.forget_units()


def _signal_auditd(verb: str) -> None:
    """On RHEL its unit refuses to be stopped or restarted by systemctl."""
    if name := {"stop": "stop", "try-restart": "reload"}.get(verb):
        run(["auditctl", "--signal", name])


def _packages_or_none() -> dict[str, str] | None:
    try:
        return state.packages()
    except OSError:
        return None


def _restore_packages(before: dict[str, str]) -> None:
    """By name, so that scriptlets run. Exact versions come back with the files."""
    wanted = set(before.values())
    if added := set(state.packages().values()) - wanted:
        keep_dependencies = "--setopt=clean_requirements_on_remove=False"
        run(["dnf", "remove", "-y", keep_dependencies, *sorted(added)], _DNF_SECONDS)
    if removed := wanted - set(state.packages().values()):
        run(
            ["dnf", "install", "-y", "--setopt=install_weak_deps=False", *sorted(removed)],
            _DNF_SECONDS,
        )


def _restore_units(before: dict[str, Unit], restored_paths: list[str]) -> None:
    """Start what stopped, and make what kept running read its restored configuration."""
    run(["systemctl", "daemon-reload"])
    state.forget_units()
    for process in service_processes():
        if process["State"].startswith("T"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(process["Pid"]), signal.SIGCONT)
    _systemctl("stop", state.started(before, state.units()))
    now = state.units()
    was_failed = {name for name, unit in before.items() if unit.state == "failed"}
    _systemctl(
        "reset-failed", {n for n, unit in now.items() if unit.state == "failed"} - was_failed
    )
    steady = {name: unit for name, unit in now.items() if unit.running and name in before}
    restarted = {
        name
        for name, unit in steady.items()
        if restored_paths and unit.pid and unit.invocation != before[name].invocation
        if not _NEVER_RESTARTED.match(name)
    }
    _systemctl("try-restart", restarted)
    _systemctl("reload", set(readers.of(restored_paths, steady)) - restarted)
    _systemctl("start", state.stopped(before, now))


def _restore_sysctls(before: dict[str, str]) -> None:
    # Writing one (all.forwarding) can set others, so those are looked at again.
    for _ in range(2):
        for path in state.altered(before, state.sysctls()):
            with contextlib.suppress(OSError):
                Path(path).write_text(before[path], errors="surrogateescape")


def restore_mounts(before: dict[str, list[str]]) -> None:
    for point, stack in sorted(state.mounts().items(), reverse=True):
        for _ in stack[len(before.get(point, ())) :]:
            run(["umount", "--lazy", point])
    for point in sorted(before.keys() - state.mounts().keys()):
        run(["mount", point])
    for point in state.altered(before, now := state.mounts()):
        options = before[point][-1].split()[1]
        if options.startswith("rw") and now[point][-1].split()[1].startswith("ro"):
            run(["mount", "--options-mode=ignore", "-o", "remount,rw", point])
        # Newer releases of mount keep a flag unless its opposite is named. The last word wins.
        cleared = "suid,dev,exec" + ("" if "atime" in options else ",strictatime")
        run(["mount", "--options-mode=ignore", "-o", f"remount,bind,{cleared},{options}", point])


def _restore_network(before: dict[str, str]) -> None:
    """NetworkManager knows which addresses belong; one that a cluster moved must not come back."""
    for name in state.rerouted(before, state.network()):
        if name not in before:
            run(["ip", "route", "delete", *name.split()])
            continue
        link, *addressed = before[name].split()
        run(["ip", "link", "set", "dev", name, link])
        if addressed and state.network().get(name) != before[name]:
            run(["nmcli", "networking", "on"])
            run(["nmcli", "connection", "reload"])
            run(["nmcli", "--wait", "20", "device", "connect", name])


def _drop_new_tables(before: dict[str, str]) -> None:
    for name in set(firewall.different(before, firewall.read())) - {*before, firewall.ZONES}:
        if name.startswith(f"{firewall.FIREWALLD}_policy"):
            run(["firewall-cmd", "--panic-off"])
        run(["nft", "delete", "table", *name.split()])


def _restore_firewall(before: dict[str, str]) -> None:
    _drop_new_tables(before)
    wrong = set(firewall.different(before, firewall.read())) & before.keys()
    for name in wrong - {firewall.FIREWALLD, firewall.ZONES}:
        run(["nft", f"table {name}; delete table {name}; {before[name]}"])
    if wrong & {firewall.FIREWALLD, firewall.ZONES}:
        run(["firewall-cmd", "--panic-off"])
        run(["firewall-cmd", "--reload"])
        # A reload forgets the rules that were never made permanent.
        wanted = firewall.items(before[firewall.ZONES])
        now = firewall.items(firewall.read().get(firewall.ZONES, ""))
        for verb, items in (("remove", now - wanted), ("add", wanted - now)):
            for zone, option, value in sorted(items):
                run(["firewall-cmd", f"--zone={zone}", f"--{verb}-{option}={value}"])
