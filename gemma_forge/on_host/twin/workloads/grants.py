"""Grants: the rights to files that a service's account has, and may need only for some requests.

A twin cannot make every request, such as a login with a password or one that saves a row. So the
account must keep the right to read each private file that a group or an ACL gives it, and to write
in each folder where its service holds a file open for writing.
"""

from __future__ import annotations

import os
import pwd
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gemma_forge.on_host.system import commands, files, processes
from gemma_forge.on_host.twin.workloads import outputs
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.wording import some
from gemma_forge.protocol.workloads import WorkloadKind

_PLACES = ("/etc", "/var/log")  # where the STIG takes such rights away
_PASSING = ("/dev/", "/proc/", "/sys/", "/run/", *outputs.SCRATCH_FOLDERS)
_MOST_FILES = 500


@dataclass(frozen=True)
class Grant:
    unit: str
    account: str
    readable: tuple[str, ...]  # files
    writable: tuple[str, ...]  # folders

    kind = WorkloadKind.SERVICE

    @property
    def name(self) -> str:
        return f"the account {self.account} of {self.unit}"

    def attempt(self, _: HostFacts) -> Observation:
        if lost := self._without("-readable", self.readable):
            return Observation(Fault(f"can no longer read {some(lost, 2)}"))
        if lost := self._without("-writable", self.writable):
            return Observation(Fault(f"can no longer write in {some(lost, 2)}"))
        return Observation()

    def _without(self, right: str, paths: Sequence[str]) -> list[str]:
        """List those of the paths that exist, and fail this test of `find` for the account."""
        there = [path for path in paths if os.path.exists(path)]
        granted = _with(right, there, self.account)
        return [path for path in there if path not in granted]


def find(facts: HostFacts) -> Iterator[Grant]:
    """Yield a grant for each account that runs a service, and has such rights."""
    units: dict[str, str] = {}  # by account
    pids = defaultdict(list)  # the same
    for process in processes.of_services():
        is_wanted = process.unit in facts.running and not process.unit.startswith("systemd-")
        if is_wanted and pwd.getpwnam(process.account).pw_uid != 0:
            units.setdefault(process.account, process.unit)
            pids[process.account].append(process.pid)
    for account, unit in sorted(units.items()):
        private = ["-type", "f", "!", "-perm", "-o=r", "!", "-user", account]
        readable = _find_as(account, [*_PLACES, *private, "-readable"])[:_MOST_FILES]
        writable = _with("-writable", _folders_written_by(pids[account]), account)
        if readable or writable:
            yield Grant(unit, account, tuple(readable), tuple(writable))


def _folders_written_by(pids: Sequence[int]) -> list[str]:
    """List the folders of the lasting files that these processes hold open for writing."""
    paths = {path for pid in pids for path in files.open_for_writing(pid)}
    lasting = (path for path in paths if path.startswith("/") and not path.startswith(_PASSING))
    return sorted({os.path.dirname(path) for path in lasting if os.path.isfile(path)})[:_MOST_FILES]


def _with(right: str, paths: Sequence[str], account: str) -> list[str]:
    """List those of the paths that pass this test of `find` for the account."""
    return _find_as(account, [*paths, "-maxdepth", "0", right]) if paths else []


def _find_as(account: str, arguments: Sequence[str]) -> list[str]:
    """Run `find` with the account's rights, and list the paths that it prints."""
    listed = commands.run(["runuser", "-u", account, "--", "find", *arguments, "-print0"]).stdout
    return sorted(listed.split("\0")[:-1])
