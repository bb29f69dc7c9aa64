"""Try something with the rights of an account."""

from __future__ import annotations

import os
from typing import NamedTuple

from gemma_forge.on_host.system.commands import run


class RunAs(NamedTuple):
    """An account, and tests of what it may do."""

    name: str
    group: str

    @classmethod
    def named(cls, name: str) -> RunAs | None:
        """Return the account of this name, or None if there is none."""
        group = "0" if name == "root" else run(["id", "--group", "--", name]).stdout.strip()
        return cls(name, group) if group else None

    def may(self, flag: str, path: str) -> bool:
        """Tell whether the account may read (`-r`) or run (`-x`) a file."""
        if self.name == "root":
            return os.access(path, {"-r": os.R_OK, "-x": os.X_OK}[flag])
        return self.succeeds("test", flag, path)

    def succeeds(self, *argv: str) -> bool:
        """Run a command as the account. PAM is bypassed, since it would log a session each time."""
        ids = (f"--reuid={self.name}", f"--regid={self.group}", "--init-groups")
        return run(["setpriv", *ids, *argv]).status == 0
