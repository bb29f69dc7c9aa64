"""Keep the twin, and the programs that make it, in the keeper's own SELinux domain.

The twin's systemd takes SELinux to be off, and labels nothing. A program that entered its usual
confined domain would be denied the twin's /run, and each denial would go to the host's audit log.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from gemma_forge.on_host.system import files

_PLAIN_LABEL = "system_u:object_r:usr_t:s0"  # no program with this label changes its domain


def mount_options() -> list[str]:
    """Return the options that give all files of a mount one plain label."""
    return [f'context="{_PLAIN_LABEL}"'] if _is_enabled() else []


def in_own_domain(argv: Sequence[str]) -> list[str]:
    """Wrap a command of the host's, so that it stays in this process's domain."""
    if not _is_enabled():
        return list(argv)
    return ["runcon", files.text_of("/proc/self/attr/current").strip("\0\n"), *argv]


def _is_enabled() -> bool:
    return os.path.exists("/sys/fs/selinux/enforce")
