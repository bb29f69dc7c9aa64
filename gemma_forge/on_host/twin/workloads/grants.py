"""Grants: the private files that a group or an ACL lets a service's account read.

Someone has set that up for a reason. The service may need such a file only for a request that a
twin cannot make, such as a login with a password.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gemma_forge.on_host.system import commands, processes
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.wording import some
from gemma_forge.protocol.workloads import WorkloadKind

_PLACES = ("/etc", "/var/log")  # where the STIG takes such rights away
_MOST_FILES = 500


@dataclass(frozen=True)
class Grant:
    unit: str
    account: str
    paths: tuple[str, ...]

    kind = WorkloadKind.SERVICE

    @property
    def name(self) -> str:
        return f"the account {self.account} of {self.unit}"

    def attempt(self, _: HostFacts) -> Observation:
        there = [path for path in self.paths if os.path.exists(path)]
        readable = _find_as(self.account, [*there, "-maxdepth", "0", "-readable"]) if there else []
        lost = [path for path in there if path not in readable]
        return Observation(Fault(f"can no longer read {some(lost, 2)}") if lost else None)


def find(facts: HostFacts) -> Iterator[Grant]:
    """Yield a grant for each account that runs a service, and may read private files of others."""
    units: dict[str, str] = {}  # by account
    for unit, account in processes.services_and_accounts():
        if account != "root" and unit in facts.running and not unit.startswith("systemd-"):
            units.setdefault(account, unit)
    for account, unit in sorted(units.items()):
        private = ["-type", "f", "!", "-perm", "-o=r", "!", "-user", account]
        if paths := _find_as(account, [*_PLACES, *private, "-readable"]):
            yield Grant(unit, account, tuple(paths[:_MOST_FILES]))


def _find_as(account: str, arguments: Sequence[str]) -> list[str]:
    """Run `find` with the account's rights, and list the paths that it prints."""
    listed = commands.run(["runuser", "-u", account, "--", "find", *arguments, "-print0"]).stdout
    return sorted(listed.split("\0")[:-1])
