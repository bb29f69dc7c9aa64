"""The twin's files: the host's own, read-only, under overlays that take all writes into memory.

Each of the host's local file systems is one *piece*, with an overlay of its own. A *layer* is a
folder with one subfolder for each piece. A saved state is a stack of layers, and the running twin
writes to one more layer on top of its state.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.system import files, mounts
from gemma_forge.on_host.twin import kernel, selinux
from gemma_forge.protocol.messages.twin import DISK_DEVICE, HOST_STATE

_DEVICE_TYPES = ("xfs", "ext2", "ext3", "ext4", "vfat", "iso9660")
_LOCAL_TYPES = (*mounts.DISKS, "tmpfs", "squashfs", "iso9660", "erofs")
_MADE_BY_EACH_BOOT = ("/proc", "/sys", "/dev", "/run")
_LIFTED_BY = {"rw": "ro", "suid": "nosuid", "exec": "noexec"}
_ALL_USERS = "0 0 4294967295"  # /proc/self/uid_map outside a user namespace


class _Piece(NamedTuple):
    point: str  # where it is, on the host and in the twin
    lower: int  # a descriptor of the folder that it shows
    mount: mounts.Mount  # the host's mount that holds it


class Layers:
    """Mounts states of the twin at `root`, and saves new ones. `folder` must be in memory."""

    def __init__(self, folder: str, table: Sequence[mounts.Mount]) -> None:
        self._folder = folder
        self.root = f"{folder}/root"
        self.top = f"{folder}/top"  # the layer that the running twin writes to
        self._states: list[tuple[str, ...]] = [()]  # each one's layers, the newest first
        self._mounted_state: int | None = None
        self._copies: dict[str, tuple[str, str]] = {}  # of `top`: a file's signature and last copy
        self._options = _overlay_options()
        self._pieces: list[_Piece] = []
        os.mkdir(self.root)
        self._empty_top()
        for mount in local_file_systems(_without_passing_disks(table)):
            self._add_pieces(mount.point, mount, table)

    @property
    def points(self) -> list[str]:
        """List the pieces' paths. A piece's place in this list names its folder in a layer."""
        return [piece.point for piece in self._pieces]

    def mount(self, state: int = HOST_STATE) -> None:
        """Show a state at `root`, under an empty top layer."""
        self.unmount()
        for number, piece in enumerate(self._pieces):
            point = self.root + piece.point
            if os.path.isdir(point):
                saved = [f"{layer}/{number}" for layer in self._states[state]]
                self._mount_overlay(point, [*filter(os.path.isdir, saved)], piece, number)
                self._mounted_state = state

    def apply_mount_flags(self) -> None:
        """Give each piece the flags that a boot would: the host's, changed by the twin's fstab."""
        for piece in self._pieces:
            if os.path.ismount(self.root + piece.point):
                kernel.set_flags(self.root + piece.point, self.flags_of(piece.mount))

    def flags_of(self, mount: mounts.Mount) -> set[str]:
        """Return the flags that a boot of the mounted state would give one of the host's mounts."""
        fstab = mounts.parse_fstab(files.text_of(f"{self.root}/etc/fstab"))
        return flags_at_boot(mount, mounts.fstab(), fstab)

    def unmount(self) -> None:
        """Throw away all that was written since the last `mount`."""
        if self._mounted_state is not None:
            kernel.unmount(self.root)
        self._mounted_state, self._copies = None, {}
        self._empty_top()

    def save(self) -> int:
        """Copy the top layer, and return the new state. Nothing may write to it meanwhile."""
        if self._mounted_state is None:
            raise OSError("no twin is running")
        layer = f"{self._folder}/{len(self._states)}"
        try:
            self._copy_folder(self.top, layer)
        except OSError:
            self._copies = {}
            shutil.rmtree(layer, ignore_errors=True)
            raise
        self._states.append((layer, *self._states[self._mounted_state]))
        return len(self._states) - 1

    def forget(self, state: int) -> None:
        """Delete a saved state's own layer. That state must not be mounted again."""
        own = self._states[state][:1]
        is_built_on = any(set(own) & set(layers[1:]) for layers in self._states)
        if not own or is_built_on or state == self._mounted_state:
            raise OSError(f"state {state} of the twin is still needed")
        shutil.rmtree(own[0])
        self._states[state] = own  # so that it no longer counts as built on the layers beneath
        self._copies = {}

    def _add_pieces(self, path: str, mount: mounts.Mount, table: Sequence[mounts.Mount]) -> None:
        """Make a piece of the folder, or else one of each of its subfolders.

        In a user namespace, the kernel refuses an overlay on a folder with mounts beneath it. It
        also refuses some file systems, such as vfat. The twin goes without those.
        """
        piece = _Piece(path, os.open(path, os.O_PATH | os.O_DIRECTORY), mount)
        try:
            self._try_overlay(piece)
        except OSError:
            os.close(piece.lower)
            if any(one.point != path and files.is_within(one.point, path) for one in table):
                self._add_subfolders(path, mount, table)
            elif mount.point == "/":
                raise
        else:
            self._pieces.append(piece)

    def _try_overlay(self, piece: _Piece) -> None:
        try:
            self._mount_overlay(self.root, [], piece, 0)
            kernel.unmount(self.root)
        finally:
            self._empty_top()

    def _add_subfolders(
        self, path: str, mount: mounts.Mount, table: Sequence[mounts.Mount]
    ) -> None:
        """Make one piece of the folder's outline, and one of each of its subfolders."""
        outline = f"{self._folder}/outline{len(self._pieces)}"
        _make_like(outline, path)
        self._pieces.append(_Piece(path, os.open(outline, os.O_PATH), mount))
        points = {one.point for one in table}
        for entry in os.scandir(path):
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), f"{outline}/{entry.name}")
            elif entry.is_dir(follow_symlinks=False):
                os.mkdir(f"{outline}/{entry.name}", 0o755)
                if entry.path not in points and entry.path not in _MADE_BY_EACH_BOOT:
                    self._add_pieces(entry.path, mount, table)

    def _mount_overlay(self, point: str, saved: Sequence[str], piece: _Piece, number: int) -> None:
        # The descriptor spares us the quoting of commas and colons in the host's paths.
        lowers = [*saved, f"/proc/self/fd/{piece.lower}"]
        upper, work = f"{self.top}/{number}", f"{self._folder}/work/{number}"
        _make_like(upper, f"{lowers[0]}/.")
        os.makedirs(work)
        options = [f"lowerdir={':'.join(lowers)}", f"upperdir={upper}", f"workdir={work}"]
        source = "" if piece.mount.fs_type == "tmpfs" else DISK_DEVICE
        kernel.mount("overlay", point, ",".join([*options, *self._options]), source)

    def _empty_top(self) -> None:
        for folder in (self.top, f"{self._folder}/work"):
            shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(self.top, 0o700)

    def _copy_folder(self, source: str, target: str) -> None:
        """Copy a tree. A file that is as it was at the last save becomes a link to that copy."""
        os.mkdir(target)
        for entry in os.scandir(source):
            copy, info = f"{target}/{entry.name}", entry.stat(follow_symlinks=False)
            signature, earlier = self._copies.get(entry.path, ("", ""))
            if stat.S_ISDIR(info.st_mode):
                self._copy_folder(entry.path, copy)
            elif signature == files.signature(info):
                os.link(earlier, copy, follow_symlinks=False)
            else:
                _copy_file(entry.path, copy, info)
                if info.st_ctime_ns < files.settled_before():
                    self._copies[entry.path] = files.signature(info), copy
        _copy_access(source, target)


def local_file_systems(table: Sequence[mounts.Mount]) -> Iterator[mounts.Mount]:
    """Yield the mounts that a twin shows, parents first. No network file system is touched."""
    visible = {mount.point: mount for mount in mounts.lasting(table)}
    left_out = [*_MADE_BY_EACH_BOOT]
    for point, mount in sorted(visible.items()):
        if any(files.is_within(point, folder) for folder in left_out):
            continue
        if point == "/" or (mount.fs_type in _LOCAL_TYPES and os.path.isdir(point)):
            yield mount
        else:
            left_out.append(point)


def _without_passing_disks(table: Sequence[mounts.Mount]) -> list[mounts.Mount]:
    """Leave out the disks that no boot would mount, such as a backup's snapshot.

    The host cannot unmount a file system while a twin shows it.
    """
    units = map(files.text_of, glob.glob("/etc/systemd/system/*.mount"))
    of_units = (found for text in units for found in re.findall(r"(?m)^Where *= *(.*?) *$", text))
    local = (
        line.point for line in mounts.fstab() if line.fs_type in (*_DEVICE_TYPES, "auto", "none")
    )
    points = set(map(os.path.realpath, ["/", *local])).union(of_units)
    return [one for one in table if one.point in points or one.fs_type not in _DEVICE_TYPES]


def flags_at_boot(
    mount: mounts.Mount, hosts_fstab: Sequence[mounts.FstabLine], fstab: Sequence[mounts.FstabLine]
) -> set[str]:
    """Return a mount's restrictions as they are now, with those that `fstab` adds or lifts.

    One that comes from the host's fstab goes if the twin's no longer names it, as after an undo.
    """
    flags = set(mount.options) & kernel.FLAGS.keys()
    flags -= {o for line in hosts_fstab if line.point == mount.point for o in line.options}
    for option in (o for line in fstab if line.point == mount.point for o in line.options):
        if option in kernel.FLAGS:
            flags.add(option)
        flags.discard(_LIFTED_BY.get(option, ""))
    return flags


def _overlay_options() -> list[str]:
    options = ["xino=auto", "index=off"]
    if " ".join(files.text_of("/proc/self/uid_map").split()) == _ALL_USERS:
        options.append("redirect_dir=on")  # without it, a folder of the host's cannot be renamed
    else:
        options.append("userxattr")  # a user namespace may not set the overlay's usual attributes
    return [*options, *selinux.mount_options()]


def _make_like(folder: str, model: str) -> None:
    os.mkdir(folder)
    _copy_access(model, folder)


def _copy_file(source: str, target: str, info: os.stat_result) -> None:
    """Copy anything but a folder. The overlay marks a deleted file with a device node."""
    if stat.S_ISLNK(info.st_mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISREG(info.st_mode):
        _copy_without_holes(source, target, info.st_size)
    else:
        os.mknod(target, info.st_mode, info.st_rdev)
    _copy_access(source, target)


def _copy_without_holes(source: str, target: str, size: int) -> None:
    """Copy only a file's data. A sparse file, such as lastlog, may seem to have terabytes."""
    with open(source, "rb") as old, open(target, "wb") as new:
        new.truncate(size)
        end = 0
        while end < size:
            try:
                start = os.lseek(old.fileno(), end, os.SEEK_DATA)
            except OSError:  # the rest is a hole
                return
            hole = os.lseek(old.fileno(), start, os.SEEK_HOLE)
            os.lseek(new.fileno(), start, os.SEEK_SET)
            end = start + os.sendfile(new.fileno(), old.fileno(), start, hole - start)


def _copy_access(source: str, target: str) -> None:
    """Copy the owner, the mode, the times and the extended attributes."""
    info = os.lstat(source)
    with contextlib.suppress(OSError):  # a user namespace may have no number for the owner
        os.lchown(target, info.st_uid, info.st_gid)
    shutil.copystat(source, target, follow_symlinks=False)
