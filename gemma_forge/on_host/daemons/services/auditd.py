"""auditd's own options, in auditd.conf. Its rules have another reader."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable

from gemma_forge.on_host.daemons.common.daemon import Daemon
from gemma_forge.on_host.daemons.common.reader import Setting, Source, last_wins
from gemma_forge.on_host.daemons.common.unwatched import UnwatchedReader

_PATH = "/etc/audit/auditd.conf"
# The values of the options that are left out, as auditd.conf(5) gives them.
_DEFAULTS = {
    "local_events": "yes",
    "write_logs": "yes",
    "log_file": "/var/log/audit/audit.log",
    "log_group": "root",
}
_RELOAD = re.compile(rb"type=DAEMON_CONFIG msg=audit\((\d+)\.(\d{3}):.*res=success")
_LOG_TAIL = 8 << 20  # the default size of one log
_REJECTED = "nothing, because it rejects a line and does not start"


class AuditdConf(UnwatchedReader):
    """Reads auditd.conf, in which the last line for a name counts.

    auditd wants spaces around the equals sign. It rejects the whole file if a line lacks them.
    """

    program = "auditd"
    places = (_PATH,)
    unit = "auditd.service"
    rereads_on_reload = True
    # Its unit refuses to be restarted. The pause lets it log that it has read the file.
    load_command = ("sh", "-c", f"systemctl kill --kill-who=main --signal=HUP {unit} && sleep 1")

    def read(self, source: Source) -> Iterable[Setting]:
        found = [Setting(name, value) for name, value in _DEFAULTS.items()]
        lines = list(source.lines(_PATH))
        for line in lines:
            name, *rest = line.text.split()
            if len(rest) < 2 or rest[0] != "=":
                names = (one.text.split()[0].partition("=")[0].lower() for one in lines)
                return last_wins([*found, *(Setting(name, _REJECTED, line) for name in names)])
            found.append(Setting(name.lower(), rest[1], line))
        return last_wins(found)

    def own_reload_time(self) -> int:
        """Return when auditd's log last tells of a reload by signal."""
        log = {setting.name: setting.value for setting in self.read(Source())}.get("log_file", "")
        return last_reload(log)


def last_reload(log: str) -> int:
    """Return when the log last tells of a reload, in nanoseconds since 1970, or else 0."""
    with contextlib.suppress(OSError), open(log, "rb") as file:
        file.seek(max(0, os.path.getsize(log) - _LOG_TAIL))
        return max((int(b"".join(at)) * 10**6 for at in _RELOAD.findall(file.read())), default=0)
    return 0


DAEMON = Daemon("auditd's options", readers=(AuditdConf(),))
