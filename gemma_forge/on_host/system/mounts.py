"""Read the mounted file systems. Changes nothing."""

from __future__ import annotations

import re

from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.commands import run

DISKS = ("xfs", "ext2", "ext3", "ext4", "btrfs", "zfs", "vfat")
_FLEETING_MOUNTS = re.compile(
    r"/(run|proc|sys|media|var/lib/(container[sd]|docker|kubelet|rancher))/"
)
_FLEETING_TYPES = ("autofs", "fuse", "nsfs", "overlay")


def device(source: str) -> str:
    """For a path, `UUID=…` and the like."""
    return run(["findfs", source]).stdout.strip() if "=" in source else source


def read() -> dict[str, list[str]]:
    """For each mount point, the type and the options of each mount on it, the lowest first."""
    found: dict[str, list[str]] = {}
    automatic: tuple[str, ...] = ()
    for row in map(str.split, files.text_of("/proc/self/mountinfo").splitlines()):
        point, kind, options = row[4].replace("\\040", " "), row[row.index("-") + 1], row[5]
        if kind == "autofs":
            automatic += (f"{point}/",)
        fleeting = kind.startswith(_FLEETING_TYPES) or f"{point}/".startswith(automatic)
        if point == "/" or not (fleeting or _FLEETING_MOUNTS.match(point)):
            read_only = row[-1].split(",")[0] == "ro"  # the file system, beneath the mount
            options = "ro" + options[2:] if read_only else options
            found.setdefault(point, []).append(f"{kind} {options}")
    return found
