"""Guards, which the tracer asks before it lets a held call go on. `sandbox` has the main one."""

from __future__ import annotations

import errno
import re
from collections.abc import Collection

from gemma_forge.on_host.tracing.seccomp import HeldCall
from gemma_forge.on_host.tracing.syscalls import CallType, DecodedCall
from gemma_forge.protocol.privacy import JOBS, SECRET_PATH

# Programs need these although their names match `SECRET_PATH`, as Python needs token.py.
_NEEDED = re.compile(r"/dev/|/usr/(?!local/)|/proc/(?!.*/(cmdline|environ)$)")


class CallGuard:
    """A guard that allows every call."""

    holds_reads = False  # whether it is also asked about files that are only read
    violation: str | None = None  # once set, the command is ended. It goes on from "the script".

    def check(self, call: HeldCall, decoded: DecodedCall, made: Collection[str]) -> None:
        """Raise OSError if the call may not go on. `made` are the paths that the command made."""


class SecretsGuard(CallGuard):
    """Keeps a command from reading jobs and files with secrets, whatever their modes."""

    holds_reads = True

    def check(self, call: HeldCall, decoded: DecodedCall, made: Collection[str]) -> None:
        path = decoded.path
        is_secret = (SECRET_PATH.search(path) or JOBS.match(path)) and not _NEEDED.match(path)
        is_opened = decoded.type in (CallType.READ, CallType.WRITE)
        if is_secret and is_opened and path not in made:
            raise OSError(errno.EACCES, "it may hold secrets")
