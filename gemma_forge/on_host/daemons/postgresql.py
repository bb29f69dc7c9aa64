"""PostgreSQL: would a running server accept its configuration and data folder again?"""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator

from gemma_forge.on_host.daemons.common.daemon import Daemon
from gemma_forge.on_host.daemons.common.run_as import RunAs
from gemma_forge.on_host.system import processes


def _restart_faults(pid: int) -> Iterator[str]:
    """Have a PostgreSQL server read its configuration again, if that is what the process is."""
    argv = processes.command_line(pid)
    if argv and argv[0].endswith(("/postgres", "/postmaster")):
        owner = RunAs.named(pwd.getpwuid(os.stat(f"/proc/{pid}").st_uid).pw_name)
        if not (owner and owner.succeeds(argv[0], "-C", "port", *argv[1:])):
            yield "PostgreSQL rejects its configuration or its data folder"


def _twin_settings() -> dict[str, str]:
    """Keep a twin's server from opening every table for writing, which would copy each one whole.

    It would do so to sync its data folder, since to the twin the host's files look like a crash.
    """
    servers = (pid for name in ("postgres", "postmaster") for pid in processes.pids_of(name))
    paths = {os.path.realpath(f"/proc/{pid}/cwd/postgresql.auto.conf") for pid in servers}
    return dict.fromkeys(filter(os.path.isfile, paths), "\nfsync = off\nautovacuum = off\n")


DAEMON = Daemon(
    "postgresql",
    restart_faults=_restart_faults,
    other_folders=("pgsql",),
    is_reloaded_before_probes=True,
    twin_settings=_twin_settings,
)
