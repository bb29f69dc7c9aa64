"""Read the kernel's settings under /proc/sys. Changes nothing."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
from collections.abc import Sequence

ENFORCE = "/sys/fs/selinux/enforce"
# Values that the kernel moves by itself, and switches that only a reboot turns off again.
_UNCOVERED_SYSCTLS = re.compile(
    r"/proc/sys/(fs/binfmt_misc/|vm/(stat_refresh|nr_hugepages)"
    r"|kernel/(random/|ns_last_pid|tainted|perf_event_max_sample_rate|.*_next_id"
    r"|kexec_load_disabled|modules_disabled|unprivileged_bpf_disabled)"
    r"|net/.*/(neigh/|mtu$|hop_limit$|tcp_fastopen_key))"
)


def read(paths: Sequence[str] | None = None) -> dict[str, str]:
    """Read these kernel settings, or all, by path. SELinux's switch is one more of them."""
    if paths is None:
        paths = [f"{top}/{name}" for top, _, names in os.walk("/proc/sys") for name in names]
    values = {}
    for path in (*filter(_is_a_setting, paths), ENFORCE):
        with contextlib.suppress(OSError), open(path, "rb", 0) as file:  # some can only be written
            values[path] = os.fsdecode(file.read())
    return values


def name_of(path: str) -> str:
    return path.partition("/sys/")[2].replace("/", ".")


@functools.lru_cache(maxsize=1 << 15)
def _is_a_setting(path: str) -> bool:
    with contextlib.suppress(OSError):
        return not _UNCOVERED_SYSCTLS.match(path) and bool(os.stat(path).st_mode & stat.S_IWUSR)
    return False
