"""Boot the twin's files with systemd-nspawn, freeze the twin, and end it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gemma_forge.on_host.system import commands, files
from gemma_forge.on_host.twin import kernel, selinux

NSPAWN = "systemd-nspawn"

# nspawn withholds the clock, kernel modules and raw devices by itself. Root in the twin is the
# host's root, so the twin must do without these capabilities too.
_WITHHELD = (
    "CAP_SYS_ADMIN",  # it could mount /proc, /dev or selinuxfs anew, and write to the host's
    "CAP_MKNOD",
    "CAP_SYS_NICE",  # it could starve the host's processes
    "CAP_SYS_RESOURCE",  # it could hide from the OOM killer
    "CAP_AUDIT_CONTROL",
    "CAP_AUDIT_WRITE",
    "CAP_LINUX_IMMUTABLE",
    "CAP_SYS_TTY_CONFIG",
)
_OPTIONS = (
    "--quiet",
    "--register=no",
    "--keep-unit",
    "--settings=no",
    "--machine=gemma-forge-twin",
    "--resolv-conf=off",
    "--timezone=off",
    "--link-journal=no",
    "--console=read-only",
    "--private-network",
    f"--drop-capability={','.join(_WITHHELD)}",
    "--oom-score-adjust=1000",  # if the host runs out of memory, the kernel kills these first
    # The twin cannot raise a hard limit, and pam_limits refuses a session in which that fails.
    "--rlimit=RLIMIT_NOFILE=1024:1048576",
    "--rlimit=RLIMIT_MEMLOCK=8388608:infinity",
    "--rlimit=RLIMIT_NPROC=65536:infinity",
)
# The keeper has mounted all that the twin can have, so a line of fstab could only fail its boot.
_BOOT = ("--boot", "--", "fstab=no")
_ENVIRONMENT = {"PATH": commands.PATH, "SYSTEMD_NSPAWN_TMPFS_TMP": "0", "SYSTEMD_COLORS": "0"}
_JOIN_CGROUP = 'echo $$ > "$0/cgroup.procs" && exec nice -n 5 "$@"'
_NSPAWNS_OWN = "/run/systemd"  # a killed nspawn leaves mounts there, which the next would refuse
_LOG_LINES = 15
_EARLIER_FAILURES = 5
_PAUSE_SECONDS = 0.005


class Container:
    """One boot of the twin.

    `shown` maps paths in the twin to the keeper's, all read-only. `options` are more for nspawn.
    """

    def __init__(
        self,
        root: str,
        network: str,
        cgroup: str,
        shown: Mapping[str, str],
        log: str,
        options: Sequence[str],
    ) -> None:
        self._cgroup = Path(cgroup)
        self._log = log
        self._cgroup.mkdir()
        os.makedirs(_NSPAWNS_OWN, exist_ok=True)
        kernel.mount("tmpfs", _NSPAWNS_OWN, "mode=755")
        argv = [
            NSPAWN,
            *_OPTIONS,
            *options,
            f"--directory={root}",
            f"--network-namespace-path={network}",
        ]
        argv.append(f"--hostname={os.uname().nodename}")
        argv += [f"--bind-ro={outside}:{inside}" for inside, outside in shown.items()]
        with open(log, "wb") as console:
            self._process = subprocess.Popen(
                ["sh", "-c", _JOIN_CGROUP, cgroup, *selinux.in_own_domain([*argv, *_BOOT])],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                env=_ENVIRONMENT,
                start_new_session=True,
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def log(self) -> str:
        return end_of_console(files.text_of(self._log))

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Stop every process of the twin while the block runs."""
        (self._cgroup / "cgroup.freeze").write_text("1")
        try:
            self._wait_for("frozen 1")
            yield
        finally:
            (self._cgroup / "cgroup.freeze").write_text("0")

    def kill(self) -> None:
        """Kill every process of the twin at once. Any thread may call this."""
        with contextlib.suppress(FileNotFoundError):
            (self._cgroup / "cgroup.kill").write_text("1")

    def close(self) -> None:
        """Kill the twin, and wait until it is gone."""
        self._process.kill()  # it may not have joined the cgroup yet
        self.kill()
        self._process.wait()
        self._wait_for("populated 0")
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)
        kernel.unmount(_NSPAWNS_OWN)

    def _wait_for(self, event: str) -> None:
        while event not in (self._cgroup / "cgroup.events").read_text():
            time.sleep(_PAUSE_SECONDS)


def end_of_console(text: str) -> str:
    """Return a console's last lines, after the first earlier ones that name a failed unit.

    The unit that has stopped a boot is named long before the console ends.
    """
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    failures = [line for line in lines[:-_LOG_LINES] if "[FAILED]" in line]
    return "\n".join([*failures[:_EARLIER_FAILURES], *lines[-_LOG_LINES:]])
