"""fapolicyd: would it start at the next boot with rules that nobody has tried?"""

from __future__ import annotations

import glob
from collections.abc import Iterator

from gemma_forge.on_host.daemons.common.daemon import Daemon
from gemma_forge.on_host.system import (
    processes,
)
from gemma_forge.on_host.system.commands import run


def _boot_faults() -> Iterator[str]:
    """Yield a fault if the next boot would use untried rules. Only loaded rules can be tried."""
    if not glob.glob("/etc/systemd/system/*.wants/fapolicyd.service"):
        return
    if not processes.pids_of("fapolicyd"):
        yield "fapolicyd would start and does not run now, so what it would deny is untested"
    elif "Rules have changed" in run(["fagenrules", "--check"]).stdout:
        yield "fapolicyd has not loaded its new rules, so what they would deny is untested"


DAEMON = Daemon("fapolicyd", boot_faults=_boot_faults)
