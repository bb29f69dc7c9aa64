"""Read the audit rules that the running kernel has, and load an earlier set again."""

from __future__ import annotations

import re
from typing import NamedTuple

from gemma_forge.on_host.system.commands import run

LOCKED = "2"  # with `-e 2`, only a reboot can change the rules
_FLAGS = {"enabled": "-e", "failure": "-f", "backlog_limit": "-b"}


class LoadedAudit(NamedTuple):
    """The kernel's audit rules and switches. The store on the host holds them in this order.

    The record holds digests of its repr, so the names of the class and its fields must not change.
    """

    rules: list[str]
    controls: dict[str, str]  # by auditctl's flag; none where the kernel does not tell

    @classmethod
    def read(cls) -> LoadedAudit:
        controls = parse_status(run(["auditctl", "-s"]).stdout)
        return cls(parse_rules(run(["auditctl", "-l"]).stdout) if controls else [], controls)

    def with_others_work(self, ended: LoadedAudit, now: LoadedAudit) -> LoadedAudit:
        """Return this state from before the fixes, plus what others changed after they `ended`."""
        deleted = set(ended.rules).difference(now.rules)
        added = [rule for rule in now.rules if rule not in (*ended.rules, *self.rules)]
        moved = {flag: v for flag, v in now.controls.items() if ended.controls.get(flag) != v}
        rules = [rule for rule in self.rules if rule not in deleted]
        return LoadedAudit([*rules, *added], self.controls and self.controls | moved)

    def load(self) -> bool:
        """Load these rules into the kernel. Return False if it refuses, as when it is locked."""
        if (now := self.read()) == self or not (self.controls and now.controls):
            return True
        if now.controls["-e"] == LOCKED:
            return False
        flags = [f"{flag} {self.controls[flag]}" for flag in ("-b", "-f", "-e")]
        # One at a time, since SELinux may not let auditctl read a file of ours.
        for line in ("-D", *self.rules, *flags):
            run(["auditctl", *line.split()])
        return self.read() == self


def parse_status(said: str) -> dict[str, str]:
    """Parse the output of `auditctl -s` into values by the flag that sets each."""
    status = dict(re.findall(r"(?m)^(\w+) (\d+)", said))
    if "enabled" not in status:
        return {}
    controls = {flag: status[name] for name, flag in _FLAGS.items() if name in status}
    controls["--loginuid-immutable"] = "on" if status.get("loginuid_immutable") == "1" else "off"
    return controls


def parse_rules(listed: str) -> list[str]:
    """Parse the output of `auditctl -l`, which is "No rules" if there are none."""
    return [line for line in listed.splitlines() if line.startswith("-")]
