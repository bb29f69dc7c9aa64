"""Restore the state that the kernel holds: sysctls, mounts, network devices and routes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

from gemma_forge.on_host.attribution import scopes
from gemma_forge.on_host.attribution.runtime import TargetState
from gemma_forge.on_host.system import (
    compare,
    files,
    mounts,
    network,
    sysctls,
)
from gemma_forge.on_host.system.commands import run

Mounts = dict[str, list[str]]


def restore_sysctls(target: TargetState) -> None:
    """Write the target's values of the sysctls that the fixes changed."""
    if not target.keys("sysctls"):
        return
    before = target.part("sysctls", sysctls.read())
    scope = scopes.joined(map(scopes.of_sysctl, target.keys("sysctls")))
    paths = [path for path in before if scopes.includes(scope, "sysctls", path)]
    # Writing one (all.forwarding) can set others, so those are looked at again.
    for _ in range(2):
        for path in compare.altered(before, sysctls.read(paths)):
            with contextlib.suppress(OSError):
                Path(path).write_text(before[path], errors="surrogateescape")


def restore_mounts(wanted: Callable[[Mounts], Mounts]) -> None:
    """Restore the mount points that differ from what is wanted, and the mounts beneath them.

    `wanted` is given the present mounts, and returns them as they should be.
    """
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


def restore_network(target: TargetState) -> None:
    """Delete the fixes' blocking routes, and bring devices to the target's state.

    Addresses come back only through NetworkManager, which knows which of them belong to this host.
    An address that a cluster has moved to another host must not come back.
    """
    before = target.part("network", now := network.read())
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
