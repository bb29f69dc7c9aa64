"""Login shells: each account's must read its profile, and then run a command."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from gemma_forge.on_host.system import accounts, commands, files
from gemma_forge.on_host.twin.workloads import common
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.workloads import WorkloadKind

_FIRST_PERSON = 1000  # the lowest uid that is not a system account's
_AS_LOGIN_SHELL = 'cd "$HOME" && exec -l "$SHELL" -c true'


@dataclass(frozen=True)
class LoginShell:
    account: str
    # The STIG takes system accounts' shells by design. The jobs and logins that need one show
    # that, so such an account is tried with the shell that it had.
    earlier_shell: str | None

    kind = WorkloadKind.SHELL

    @property
    def name(self) -> str:
        return f"the login shell of {self.account}"

    def attempt(self, _: HostFacts) -> Observation:
        if not (user := accounts.users().get(self.account)):
            return Observation(Fault("has lost its account"))
        own = {"HOME": user.home, "SHELL": self.earlier_shell or user.shell, "PATH": commands.PATH}
        own |= {"USER": user.name, "LOGNAME": user.name}
        become = ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--init-groups"]
        environment = ["env", "-i", *(f"{name}={value}" for name, value in own.items())]
        argv = [*become, *environment, "bash", "-c", _AS_LOGIN_SHELL]
        return common.observed(commands.run(argv, common.NO_LIMIT))


def find(_: HostFacts) -> Iterator[LoginShell]:
    shells = [shell for shell in files.text_of("/etc/shells").split() if "nologin" not in shell]
    for user in accounts.users().values():
        if user.shell in shells and os.path.isdir(user.home):
            yield LoginShell(user.name, user.shell if 0 < user.uid < _FIRST_PERSON else None)
