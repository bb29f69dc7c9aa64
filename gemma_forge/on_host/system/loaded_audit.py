"""The audit rules that the running kernel has."""

from __future__ import annotations

import re
from typing import NamedTuple

from gemma_forge.on_host.system.commands import run

LOCKED = "2"
_FLAGS = {"enabled": "-e", "failure": "-f", "backlog_limit": "-b"}


class LoadedAudit(NamedTuple):
    rules: list[str]
    controls: dict[str, str]  # by auditctl's flag; none where the kernel does not tell

    @classmethod
    def read(cls) -> LoadedAudit:
        status = dict(re.findall(r"(?m)^(\w+) (\d+)", run(["auditctl", "-s"]).stdout))
        if "enabled" not in status:
            return cls([], {})
        controls = {flag: status[name] for name, flag in _FLAGS.items() if name in status}
        controls["--loginuid-immutable"] = (
            "on" if status.get("loginuid_immutable") == "1" else "off"
        )
        listed = run(["auditctl", "-l"]).stdout.splitlines()
        return cls([line for line in listed if line.startswith("-")], controls)

    def with_others_work(self, ended: LoadedAudit, now: LoadedAudit) -> LoadedAudit:
        """This state from before the fixes, with what has moved since they `ended`."""
        deleted = set(ended.rules).difference(now.rules)
        added = [rule for rule in now.rules if rule not in (*ended.rules, *self.rules)]
        moved = {flag: v for flag, v in now.controls.items() if ended.controls.get(flag) != v}
        rules = [rule for rule in self.rules if rule not in deleted]
        return LoadedAudit([*rules, *added], self.controls and self.controls | moved)

    def load(self) -> bool:
        """Makes the kernel have these again. False if it refuses, as when it is locked."""
        if (now := self.read()) == self or not (self.controls and now.controls):
            return True
        if now.controls["-e"] == LOCKED:
            return False
        flags = [f"{flag} {self.controls[flag]}" for flag in ("-b", "-f", "-e")]
        # One at a time, since SELinux may not let auditctl read a file of ours.
        for line in ("-D", *self.rules, *flags):
            run(["auditctl", *line.split()])
        return self.read() == self
