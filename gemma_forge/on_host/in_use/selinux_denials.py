"""Running programs that work only because SELinux is permissive.

A permissive host logs what it would have denied. A denial counts if it is recent, and if a service
still runs a program of that name.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator

from gemma_forge.on_host.in_use.use import MOST_NAMED, RECENT_DAYS, Harm, Use, UseContext
from gemma_forge.on_host.system import files, processes, selinux, sysctls
from gemma_forge.protocol.messages.in_use import RuleDemand
from gemma_forge.protocol.wording import some

_RULE = "selinux_state"
_LOG = "/var/log/audit/audit.log"
_READ_BYTES = 8 << 20  # from the log's end; auditd rotates it at this size
_DENIAL = re.compile(r'(?m)^(?:node=\S+ )?type=AVC msg=audit\((\d+).* comm="([^"]+)".*permissive=1')


class SelinuxDenials(Use):
    def __init__(self, context: UseContext) -> None:
        self._harm = None
        if files.text_of(sysctls.ENFORCE) == "0" and (names := _denied_services()):
            self._harm = (
                f"have SELinux deny {some(names, MOST_NAMED)} what the audit log shows it doing "
                "(see `ausearch -m avc`)"
            )

    def harm_of_rule(self, rule: RuleDemand) -> str | None:
        return self._harm if rule.id == _RULE else None

    def harms(self) -> Iterator[Harm]:
        if self._harm and files.text_of(sysctls.ENFORCE) == "1":
            yield Harm("SELinux's mode", self._harm)
        if self._harm and selinux.config().get("SELINUX", "").lower() == "enforcing":
            yield Harm("SELinux's mode at the next boot", self._harm)


def _denied_services() -> list[str]:
    logged = ""
    with contextlib.suppress(OSError), open(_LOG, "rb") as log:
        log.seek(max(os.path.getsize(_LOG) - _READ_BYTES, 0))
        logged = log.read().decode(errors="replace")
    since = time.time() - RECENT_DAYS * 86400
    denied = {name for when, name in _DENIAL.findall(logged) if int(when) > since}
    pids = (pid for pid in processes.with_our_root() if processes.name_of(pid) in denied)
    return sorted(set(filter(None, map(processes.service_of, pids))))
