"""NFS shares that the host mounts or exports, and the automounter. A twin has none of them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from gemma_forge.on_host.in_use.use import MOST_NAMED, Harm, Use, UseContext
from gemma_forge.on_host.system import files, mounts, units
from gemma_forge.protocol.messages.in_use import RuleDemand
from gemma_forge.protocol.wording import some

_NFS_RULE, _AUTOFS_RULE = "package_nfs-utils_removed", "service_autofs_disabled"
_MOUNT_PROGRAM = "/sbin/mount.nfs"
_EXPORTED = "/var/lib/nfs/etab"
_AUTOFS = "autofs.service"
_STOCK_MAPS = ("/misc", "/net")  # the package sets these up on every host


class NetworkMounts(Use):
    def __init__(self, context: UseContext) -> None:
        table = mounts.table()
        shares = [mount.point for mount in table if mount.fs_type in mounts.NFS]
        shares += [line.point for line in mounts.fstab() if line.fs_type in mounts.NFS]
        shares += re.findall(r"(?m)^/\S*", files.text_of(_EXPORTED))
        self._harms: dict[str, str] = {}  # by the rule that would do it
        if shares:
            named = some(list(dict.fromkeys(shares)), MOST_NAMED)
            self._harms[_NFS_RULE] = f"remove NFS, by which the host mounts or exports {named}"
        if units.start_time(_AUTOFS) and (points := _automounted(table)):
            named = some(points, MOST_NAMED)
            self._harms[_AUTOFS_RULE] = f"stop the automounter, which serves {named}"

    def harm_of_rule(self, rule: RuleDemand) -> str | None:
        return self._harms.get(rule.id)

    def harms(self) -> Iterator[Harm]:
        if _NFS_RULE in self._harms and not os.path.exists(_MOUNT_PROGRAM):
            yield Harm(_MOUNT_PROGRAM, self._harms[_NFS_RULE])
        if _AUTOFS_RULE in self._harms and not units.start_time(_AUTOFS):
            yield Harm(_AUTOFS, self._harms[_AUTOFS_RULE])


def _automounted(table: list[mounts.Mount]) -> list[str]:
    """List the automounter's mount points that the site has set up, or under which it has mounted.

    systemd's own automounts are left out. It is the process group 1.
    """
    found = []
    for mount in table:
        if mount.fs_type == "autofs" and "pgrp=1" not in mount.fs_options:
            is_used = any(other.point.startswith(f"{mount.point}/") for other in table)
            if is_used or mount.point not in _STOCK_MAPS:
                found.append(mount.point)
    return found
