"""Arm and remove the boot guard, which makes the next boot a trial.

GRUB boots the new entry once. If that trial boot fails or nobody confirms it, a fallback boot on
the kernel and the arguments that run now restores the fixes' files, and then the host reboots.
"""

from __future__ import annotations

import glob
import itertools
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from gemma_forge.on_host.boot import entries, menu, units
from gemma_forge.on_host.boot.entries import BOOT, BootEntry
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import current_boot, files, mounts, selinux
from gemma_forge.on_host.system.commands import run

# On the root file system, because the fallback boot mounts the others by what is saved here.
FOLDER = f"/etc/{store_dir.BOOT_GUARD}"
_SAVED = f"{FOLDER}/guard.json"
_PANIC = "/proc/sys/kernel/panic"
_PANIC_SECONDS = "13"  # an unusual value, so that `disarm` can tell it from the site's own
_TRIAL_OPTIONS = (
    units.TRIAL,
    f"panic={_PANIC_SECONDS}",
    "rd.shell=0",
    "rd.emergency=reboot",
    "systemd.crash_reboot",
)
_FALLBACK_OPTIONS = (units.FALLBACK, "enforcing=0", f"systemd.unit={units.RESTORER}")


def arm(seconds: int, earlier: Mapping[str, str]) -> str | None:
    """Make the next boot a trial with a deadline of `seconds`, or return why that is impossible.

    `earlier` maps each file in /boot that the fixes have changed to a copy from before them.
    """
    if why := obstacle():
        return why
    try:
        _install(seconds, earlier)
    except (OSError, ValueError) as error:
        disarm()
        return str(error)
    return None


def obstacle() -> str | None:
    """Return why this host's way of booting cannot be guarded, or None if it can."""
    if not (path := entries.next_path()):
        return f"{BOOT} has no entries for GRUB"
    own_menus = map(files.text_of, glob.glob(f"{BOOT}/efi/EFI/*/grub.cfg"))
    if os.path.isdir("/sys/firmware/efi") and any("blscfg" in text for text in own_menus):
        return "the EFI partition has a menu of its own"
    if "custom.cfg" not in files.text_of(f"{BOOT}/grub2/grub.cfg"):
        return "grub.cfg does not read custom.cfg"
    device = run(["findmnt", "--noheadings", "--output", "SOURCE", "--target", path]).stdout.strip()
    kinds = run(["lsblk", "--noheadings", "--inverse", "--list", "--output", "TYPE", device])
    if set(kinds.stdout.split()) - {"disk", "part", "mpath"}:
        return f"GRUB cannot write to {BOOT}, which is not on a plain partition"
    return None


def _in_grub(path: str) -> str:
    """Return the path under which GRUB sees a file in /boot."""
    return path[len(BOOT) :] if os.path.ismount(BOOT) else path


def _good_file(path: str, earlier: Mapping[str, str]) -> str:
    """Return GRUB's path to a boot file as it was before the fixes, copying it if need be."""
    if path in earlier:
        path = shutil.copyfile(earlier[path], f"{menu.FOLDER}/{os.path.basename(path)}")
        os.chmod(path, 0o600)
    elif not os.path.isfile(path):
        raise OSError(f"{path}, from which the host has booted, is gone")
    return _in_grub(path)


def good_kernel(path: str, earlier: Mapping[str, str]) -> str:
    """Return GRUB's path to a kernel as it was before the fixes, with its checksum beside it.

    A boot in FIPS mode halts unless the kernel's own folder has a checksum file that names it.
    """
    checksum = entries.checksum_file(path)
    if path not in earlier and checksum not in earlier:
        return _good_file(path, earlier)
    name = os.path.basename(path)
    for digest in files.text_of(earlier.get(checksum, checksum)).split()[:1]:
        Path(entries.checksum_file(f"{menu.FOLDER}/{name}")).write_text(f"{digest}  {name}\n")
    return _good_file(path, {path: earlier.get(path, path)})


def _install(seconds: int, earlier: Mapping[str, str]) -> None:
    for folder in (FOLDER, menu.FOLDER):
        os.makedirs(folder, 0o700, exist_ok=True)
    release = os.uname().release
    good = BootEntry(
        good_kernel(f"{BOOT}/vmlinuz-{release}", earlier),
        [_good_file(f"{BOOT}/initramfs-{release}.img", earlier)],
        list(itertools.takewhile(lambda word: word != units.TRIAL, entries.running_options())),
    )
    deadline = Path(menu.FOLDER, "deadline.img")
    deadline.write_bytes(units.initramfs_deadline(seconds))
    new = entries.read(entries.next_path() or "")
    trial = BootEntry(
        new.kernel, [*new.images, _in_grub(str(deadline))], [*new.options, *_TRIAL_OPTIONS]
    )
    saved = {
        "good": good,
        "seconds": seconds,
        "panic": files.text_of(_PANIC),
        "mounts": mounts.disks(),
    }
    saved["armed_in"] = current_boot.boot_id()
    units.install(seconds, shutil.copyfile(store_dir.HELPER, f"{FOLDER}/helper.pyz"))
    store_dir.save(_SAVED, saved)
    menu.set_tries(2 if selinux.is_relabel_due(new.options) else 1)
    menu.set_script(menu.script(good._replace(options=[*good.options, *_FALLBACK_OPTIONS]), trial))
    if entries.is_unparsable(menu.CUSTOM):
        raise OSError(f"GRUB cannot parse {menu.CUSTOM}")


def is_armed() -> bool:
    return os.path.isdir(FOLDER)


def is_trial_boot() -> bool:
    """Tell whether this boot is a trial, from which the guard can still bring the host back."""
    if not (os.path.exists(_SAVED) and units.TRIAL in entries.running_options()):
        return False
    return bool(store_dir.load(_SAVED)["armed_in"] != current_boot.boot_id())


def seconds() -> int:
    """Return the deadline with which the guard was armed."""
    return int(store_dir.load(_SAVED)["seconds"])


def lift_deadline() -> None:
    """Stop the trial boot's timer. Once somebody can log in, the watchdog takes over."""
    if is_trial_boot():
        run(["systemctl", "stop", units.TIMER])


def mount_disks() -> None:
    """Mount the disks in the fallback boot as they were mounted when the guard was armed.

    This does not use fstab, which may be what a fix has broken.
    """
    saved = store_dir.load(_SAVED)
    deadline = time.monotonic() + saved["seconds"]
    run(["mount", "--options-mode=ignore", "-o", "remount,rw", "/"])
    for uuid, point in saved["mounts"]:
        while not os.path.ismount(point):
            if run(["mount", "--source", f"UUID={uuid}", "--target", point, "-o", "rw"]).status:
                if time.monotonic() > deadline:
                    break
                time.sleep(2)  # udev has yet to find it


def choose_good_entry() -> None:
    """Make the next boot an ordinary one, with the last good kernel and arguments."""
    menu.set_script(menu.script(BootEntry(*store_dir.load(_SAVED)["good"])))


def disarm() -> None:
    """Remove the guard from the host. GRUB's entry goes first, since it needs the other files."""
    if not is_armed():
        return
    lift_deadline()
    if os.path.exists(_SAVED) and files.text_of(_PANIC).strip() == _PANIC_SECONDS:
        Path(_PANIC).write_text(store_dir.load(_SAVED)["panic"])
    menu.set_script(None)
    shutil.rmtree(menu.FOLDER, ignore_errors=True)
    units.remove()
    shutil.rmtree(FOLDER)
