"""SELinux's mode: the one for the next boot, and the one in which the kernel runs."""

from __future__ import annotations

from collections.abc import Iterable

from gemma_forge.on_host.daemons.common.daemon import Daemon
from gemma_forge.on_host.daemons.common.reader import (
    Setting,
    Source,
    assignments,
)
from gemma_forge.on_host.daemons.common.unwatched import UnwatchedReader
from gemma_forge.on_host.system import files, sysctls

_MODE = "SELINUX"
_RUNNING_MODES = {"1": "enforcing", "0": "permissive", "": "disabled"}


class Selinux(UnwatchedReader):
    program = "SELinux"
    places = ()

    def read(self, source: Source) -> Iterable[Setting]:
        """Return the first line for the mode, which is the one that libselinux uses."""
        found = [s for s in assignments(source.lines("/etc/selinux/config")) if s.name == _MODE]
        return found[:1] or [Setting(_MODE, "disabled")]

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        return {_MODE: running_mode()}

    def is_loaded_by(self, line: str, name: str) -> bool:
        return "setenforce" in line


def running_mode() -> str:
    return _RUNNING_MODES[files.text_of(sysctls.ENFORCE).strip()]


DAEMON = Daemon("selinux", (Selinux(),))
