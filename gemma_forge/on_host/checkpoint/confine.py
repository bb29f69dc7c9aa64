"""Run a fix within limits, so that it can neither leave processes behind nor exhaust the host."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system.commands import run

MOST_PROCESSES = 512
LARGEST_FILE = 2 << 30
_SCOPE = "gemma-forge-fix"


def command(argv: Sequence[str]) -> list[str]:
    """Wrap a fix's command in a systemd scope, with limits on processes, memory and file size."""
    scope = [f"--unit={_SCOPE}-{secrets.token_hex(4)}", "--scope", "--collect", "--quiet"]
    # Use the C locale, as oscap does. In UTF-8, grep and sed are slower, and `.` does not match a
    # Latin-1 letter.
    scope.append("--setenv=LC_ALL=C")
    limits = ["-p", f"TasksMax={MOST_PROCESSES}", "-p", "MemoryMax=50%"]
    file_size = f"--fsize={min(LARGEST_FILE, store_dir.free_bytes() // 2)}"
    # A container may lack the cgroup controller behind TasksMax. There, the nproc limit binds root
    # too.
    ceilings = [file_size, "--core=0", f"--nproc={4 * MOST_PROCESSES}"]
    return ["systemd-run", *scope, *limits, "prlimit", *ceilings, *argv]


def end_survivors() -> None:
    """Kill every process that is left in a fix's scope.

    A daemon that a fix forked would otherwise go on changing the host after the verdict.
    """
    run(["systemctl", "kill", "--signal=KILL", f"{_SCOPE}-*.scope"], 30)
