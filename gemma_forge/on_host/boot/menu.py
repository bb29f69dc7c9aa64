"""Write the guard's entry into GRUB's menu, as a block in custom.cfg.

grub.cfg reads that file last, so the block can make its entry the default.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shlex
import shutil
from pathlib import Path

from gemma_forge.on_host.boot.entries import BOOT, BootEntry
from gemma_forge.on_host.store import store_dir

CUSTOM = f"{BOOT}/grub2/custom.cfg"
FOLDER = f"{BOOT}/grub2/gemma-forge"
_COUNTER = "${prefix}/gemma-forge/tries"
_FIRST, _LAST = "# gemma-forge's boot guard. It removes itself.\n", "# End of the boot guard\n"
_BLOCK = re.compile(f"\n?{re.escape(_FIRST)}.*?{re.escape(_LAST)}", re.DOTALL)
_FREEZE, _THAW = 0xC0045877, 0xC0045878  # linux/fs.h

# The count goes down on the disk before the kernel is loaded, so a power cut counts as a try.
_TRIAL = """\
  load_env -f {counter} forge_tries
  if [ "$forge_tries" != 0 ]; then
    if [ "$forge_tries" = 2 ]; then set forge_tries=1; else set forge_tries=0; fi
    if save_env -f {counter} forge_tries; then
      if {linux}; then if {initrd}; then boot; fi; fi
    fi
  fi
"""
_ENTRY = """\
menuentry 'gemma-forge boot guard' --id gemma-forge --unrestricted {{
{trial}  {linux}
  {initrd}
}}
set default=gemma-forge
"""


def _commands(entry: BootEntry) -> dict[str, str]:
    return {
        "linux": shlex.join(["linux", entry.kernel, *entry.options]),
        "initrd": shlex.join(["initrd", *entry.images]),
    }


def script(entry: BootEntry, trial: BootEntry | None = None) -> str:
    """Return a GRUB script that boots `trial` while tries are left, and otherwise `entry`."""
    first = _TRIAL.format(counter=_COUNTER, **_commands(trial)) if trial else ""
    return _ENTRY.format(trial=first, **_commands(entry))


def set_tries(tries: int) -> None:
    """Set how often the trial may be booted.

    GRUB rewrites this file in place, so it must have the exact size of an environment block.
    """
    block = f"# GRUB Environment Block\nforge_tries={tries}\n"
    Path(FOLDER, "tries").write_text(block.ljust(1024, "#"))


def set_script(text: str | None) -> None:
    """Put the script into custom.cfg, or remove it for None. The site's own lines stay."""
    now = os.fsdecode(Path(CUSTOM).read_bytes()) if os.path.exists(CUSTOM) else ""
    own = _BLOCK.sub("", now)
    is_ours = now.startswith(_FIRST) or not os.path.exists(CUSTOM)
    if text is None and own == now:
        return
    if text is None and is_ours and not own:
        os.unlink(CUSTOM)
    else:
        gap = "" if is_ours and not own else "\n"
        block = f"{gap}{_FIRST}{text}{_LAST}" if text else ""
        draft = Path(FOLDER, "custom.cfg")
        draft.write_bytes(os.fsencode(own + block))
        if os.path.exists(CUSTOM):
            os.chown(draft, os.stat(CUSTOM).st_uid, os.stat(CUSTOM).st_gid)
            shutil.copystat(CUSTOM, draft)  # with its SELinux label
        store_dir.flush(FOLDER)
        draft.rename(CUSTOM)
    flush()


def flush() -> None:
    """Write /boot to the disk so that GRUB can read it.

    GRUB does not replay a file system's journal. Freezing the file system empties the journal.
    """
    store_dir.flush(BOOT)
    if os.path.ismount(BOOT):
        folder = os.open(BOOT, os.O_RDONLY)
        with contextlib.suppress(OSError):  # vfat cannot be frozen, and has no journal
            fcntl.ioctl(folder, _FREEZE, 0)
            fcntl.ioctl(folder, _THAW, 0)
        os.close(folder)
