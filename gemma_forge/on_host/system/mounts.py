"""Read the mounted file systems, and those that /etc/fstab lists. Changes nothing."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gemma_forge.on_host.system import commands, files

DISKS = ("xfs", "ext2", "ext3", "ext4", "btrfs", "zfs", "vfat")
LOCAL = (*DISKS, "tmpfs")
NFS = ("nfs", "nfs4")
# Mounts in these places, and of these types, come and go while the host does its usual work.
_FLEETING_PLACES = re.compile(
    r"/(run|proc|sys|media|var/lib/(container[sd]|docker|kubelet|rancher))/"
)
_FLEETING_TYPES = ("autofs", "fuse", "nsfs", "overlay")
# The kernel and fstab write a space, a tab, a newline and a backslash as octal numbers: `\040`.
_ESCAPE = re.compile(r"\\([01][0-7]{2})")


@dataclass(frozen=True)
class Mount:
    """One mounted file system."""

    point: str
    fs_type: str
    options: tuple[str, ...]  # of this mount alone, such as nodev; the first is "ro" or "rw"
    fs_options: tuple[str, ...]  # of the file system beneath, which all its mounts share
    device: str = field(default="", compare=False)

    @property
    def is_read_only(self) -> bool:
        return self.options[0] == "ro"

    @property
    def all_options(self) -> tuple[str, ...]:
        """Both kinds of options, as `mount` and /proc/mounts list them."""
        return (*self.options, *self.fs_options[1:])


@dataclass(frozen=True)
class FstabLine:
    """One line of /etc/fstab."""

    source: str
    point: str  # without a closing slash; empty if the line has only one field
    fs_type: str
    options: tuple[str, ...]
    is_malformed: bool  # it lacks a field, or has a word where a number belongs


def table() -> list[Mount]:
    """List every mount. Of several on one point, the one that hides the others comes last."""
    return parse_mountinfo(files.text_of("/proc/self/mountinfo"))


def fstab() -> list[FstabLine]:
    return parse_fstab(files.text_of("/etc/fstab"))


def read() -> dict[str, list[str]]:
    """Return the mounts that a checkpoint covers, in the form in which it stores them."""
    return stored_form(lasting(table()))


def device(source: str) -> str:
    """Return the device that a source in fstab stands for, such as `UUID=…`. A path stays."""
    return commands.run(["findfs", source]).stdout.strip() if "=" in source else source


def disks() -> list[tuple[str, str]]:
    """List the UUID and the mount point of each local file system, parents first."""
    columns = ["--noheadings", "--raw", "--output", "UUID,FSROOT,TARGET"]
    return parse_disks(commands.output("findmnt", *columns, "--types", ",".join(DISKS)))


def parse_disks(listed: str) -> list[tuple[str, str]]:
    """Parse the output of `findmnt --raw`, which writes unusual bytes in hexadecimal.

    A bind mount of a folder is left out, and so is a file system that has no UUID.
    """
    found = []
    for line in listed.splitlines():
        uuid, root, point = line.split(" ")
        if uuid and root == "/":
            raw = re.sub(rb"\\x(..)", lambda byte: bytes([int(byte[1], 16)]), point.encode())
            found.append((uuid, os.fsdecode(raw)))
    return sorted(found, key=lambda disk: disk[1])


def parse_mountinfo(text: str) -> list[Mount]:
    """Parse /proc/PID/mountinfo, which proc(5) describes."""
    found = []
    for line in filter(None, text.split("\n")):
        fields = line.split(" ")  # an empty source is two spaces in a row
        fs_type, device, shared = fields[fields.index("-", 6) + 1 :][:3]
        options, fs_options = fields[5].split(","), _unescaped(shared).split(",")
        if fs_options[0] == "ro":  # then no mount of it can be written, whatever its own flag says
            options[0] = "ro"
        point = _unescaped(fields[4])
        found.append(Mount(point, fs_type, tuple(options), tuple(fs_options), _unescaped(device)))
    return found


def parse_fstab(text: str) -> list[FstabLine]:
    """Parse /etc/fstab. A `#` begins a comment only at the start of a field."""
    found = []
    for line in text.split("\n"):
        words = re.findall(r"[^ \t\r]+", line)
        fields = list(itertools.takewhile(lambda word: not word.startswith("#"), words))
        if not fields:
            continue
        is_malformed = len(fields) < 3 or not all(map(str.isdigit, fields[4:]))
        source, point, fs_type, options = map(_unescaped, [*fields, "", "", ""][:4])
        listed = tuple(filter(None, options.split(","))) or ("defaults",)
        found.append(
            FstabLine(source, point.rstrip("/") or point[:1], fs_type, listed, is_malformed)
        )
    return found


def lasting(mounts: Iterable[Mount]) -> list[Mount]:
    """Leave out the mounts that come and go: those of containers, sessions and the automounter."""
    found = []
    automatic: tuple[str, ...] = ()
    for mount in mounts:
        folder = f"{mount.point}/"
        if mount.fs_type == "autofs":
            automatic += (folder,)
        is_fleeting = (
            mount.fs_type.startswith(_FLEETING_TYPES)
            or folder.startswith(automatic)
            or _FLEETING_PLACES.match(mount.point)
        )
        if mount.point == "/" or not is_fleeting:
            found.append(mount)
    return found


def stored_form(mounts: Iterable[Mount]) -> dict[str, list[str]]:
    """Map each mount point to a text such as `xfs rw,nodev` for each mount on it, lowest first.

    The store on the host holds mounts in this form, so it must not change.
    """
    found: dict[str, list[str]] = {}
    for mount in mounts:
        found.setdefault(mount.point, []).append(f"{mount.fs_type} {','.join(mount.options)}")
    return found


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 8)), text)
