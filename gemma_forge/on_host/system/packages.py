"""Read the installed packages. Changes nothing."""

from __future__ import annotations

import glob
import os

from gemma_forge.on_host.system import commands
from gemma_forge.on_host.tracing import coverage


def installed() -> dict[str, str]:
    """Names by exact version."""
    rows = commands.output("rpm", "-qa", "--qf", r"%{NAME}-%{VERSION}-%{RELEASE}.%{ARCH} %{NAME}\n")
    return dict(row.split() for row in rows.splitlines())


def database_version() -> list[tuple[str, int, int, int]]:
    """It changes with the database. SQLite's index and an empty log change at each query."""
    paths = (p for p in glob.glob(f"{coverage.rpm_folder()}/*") if not p.endswith("-shm"))
    found = ((path, os.stat(path)) for path in sorted(paths))
    return [(path, i.st_ino, i.st_size, i.st_mtime_ns) for path, i in found if i.st_size]
