"""Read the kernel's settings under /proc/sys, and SELinux's mode. Changes nothing."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
from collections.abc import Sequence

from gemma_forge.on_host.system import files

ENFORCE = "/sys/fs/selinux/enforce"
# A checkpoint leaves these out. The kernel changes some of them by itself, and the others are
# switches that only a reboot turns off again.
_UNCOVERED = re.compile(
    r"/proc/sys/(fs/binfmt_misc/|vm/(stat_refresh|nr_hugepages)"
    r"|kernel/(random/|ns_last_pid|tainted|perf_event_max_sample_rate|.*_next_id"
    r"|kexec_load_disabled|modules_disabled|unprivileged_bpf_disabled)"
    r"|net/.*/(neigh/|mtu$|hop_limit$|tcp_fastopen_key))"
)


def read(paths: Sequence[str] | None = None) -> dict[str, str]:
    """Return the text of these kernel settings by path, or of all that a checkpoint covers.

    SELinux's switch between enforcing and permissive is always among them.
    """
    if paths is None:
        paths = [f"{top}/{name}" for top, _, names in os.walk("/proc/sys") for name in names]
    values = {}
    for path in (*filter(_is_covered, paths), ENFORCE):
        with contextlib.suppress(OSError), open(path, "rb", 0) as file:  # some can only be written
            values[path] = os.fsdecode(file.read())
    return values


def value(name: str) -> str:
    """Return one setting, with single spaces between its words. It is empty if there is none."""
    return " ".join(files.text_of(path_of(name)).split())


def name_of(path: str) -> str:
    """Turn a path under /proc/sys into the name that `sysctl` and its files use."""
    return swap_separators(path.partition("/sys/")[2])


def path_of(name: str) -> str:
    return f"/proc/sys/{swap_separators(name)}"


def swap_separators(name: str) -> str:
    """Exchange dots and slashes: in a setting's name, the VLAN device `eth0.5` is `eth0/5`."""
    return name.translate(str.maketrans("./", "/."))


@functools.lru_cache(maxsize=1 << 15)
def _is_covered(path: str) -> bool:
    """Tell whether this is a setting that a restore can write back."""
    with contextlib.suppress(OSError):
        return not _UNCOVERED.match(path) and bool(os.stat(path).st_mode & stat.S_IWUSR)
    return False
