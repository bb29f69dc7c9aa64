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


DAEMON = Daemon(
    "postgresql",
    restart_faults=_restart_faults,
    other_folders=("pgsql",),
    is_reloaded_before_probes=True,
)
