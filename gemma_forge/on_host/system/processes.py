"""Read the running processes from /proc. Changes nothing."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator

from gemma_forge.on_host.system import files


def pids_of(program: str) -> list[int]:
    """On the host itself, not in its containers."""
    named = (
        p[: -len("/comm")]
        for p in glob.glob("/proc/[0-9]*/comm")
        if files.text_of(p) == f"{program}\n"
    )
    own = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return [int(p[len("/proc/") :]) for p in named if os.path.realpath(f"{p}/ns/pid").endswith(own)]


def service_processes() -> Iterator[dict[str, str]]:
    """The kernel's status of each process that belongs to a system service."""
    for folder in glob.glob("/proc/[0-9]*"):
        if "/system.slice/" in files.text_of(f"{folder}/cgroup"):
            yield dict(
                re.findall(r"^(\w+):\t(.*)$", files.text_of(f"{folder}/status"), re.MULTILINE)
            )
