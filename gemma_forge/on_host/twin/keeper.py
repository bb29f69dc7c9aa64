"""The keeper: the systemd service that owns the twin, and answers the helper's requests about it.

All that it makes lies in its own mount and network namespaces, and in its unit's cgroup. So when it
ends, however that happens, the kernel and systemd remove the twin and leave nothing behind.
"""

from __future__ import annotations

import json
import os
import select
import socket
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from gemma_forge.on_host.checkpoint import claim
from gemma_forge.on_host.system import files
from gemma_forge.on_host.twin import kernel, wire
from gemma_forge.on_host.twin.exercise import Exercise
from gemma_forge.on_host.twin.limits import Limits
from gemma_forge.on_host.twin.machine import Machine
from gemma_forge.on_host.twin.wire import PeerGoneError
from gemma_forge.on_host.twin.workloads.common import HostFacts
from gemma_forge.protocol.link import Request, Router
from gemma_forge.protocol.messages.twin import (
    AskTwin,
    BootTwin,
    ExerciseWorkloads,
    FindWorkloads,
    ForgetTwinState,
    LookForOutage,
    NoTwin,
    SaveTwin,
)

FOLDER = "/run/gemma-forge-twin"  # systemd removes it when the unit ends
SOCKET = f"{FOLDER}/keeper"

_LOOK_MILLISECONDS = 500


@dataclass(frozen=True)
class Prepare(Request[Optional[NoTwin]]):
    """The helper's first request, with what can only be read on the host's own network."""

    facts: HostFacts
    limits: Limits
    lease: float


def serve() -> None:
    """Answer the helper until it hangs up, or until its claim's lease runs out."""
    connection = wire.connect(SOCKET)
    keeper = _Keeper(connection)
    wire.serve(connection, lambda _: keeper.router)
    os._exit(0)


class _Keeper:
    def __init__(self, helper: socket.socket) -> None:
        self._helper = helper
        self.router = Router([Prepare.answered_by(self._prepare)])

    def _prepare(self, request: Prepare) -> NoTwin | None:
        program, lock = Path(sys.argv[0]).read_bytes(), os.open(claim.LOCK, os.O_RDONLY)
        facts = request.facts
        try:
            kernel.unshare(kernel.NEW_MOUNTS | kernel.NEW_NETWORK)
            kernel.keep_mounts_private()
            machine = Machine(
                request.limits, facts.interfaces, facts.settings.never_run, program, _twins_cgroup()
            )
        except OSError as error:
            cure = "The host needs cgroup v2, overlayfs, and mount and network namespaces"
            return NoTwin(str(error), cure)
        watch = (self._helper, lock, request.lease)
        threading.Thread(target=_end_with_the_lease, args=watch, daemon=True).start()
        self.router = _router(machine, Exercise(machine, facts))
        return None


def _router(machine: Machine, exercise: Exercise) -> Router:
    def pass_on(request: AskTwin) -> str:
        try:
            fields = json.loads(request.fields)
            return json.dumps(machine.resident.exchange(request.name, fields, request.seconds))
        except PeerGoneError as error:
            why = f"it {machine.excess}" if machine.excess else str(error)
            machine.halt()
            raise OSError(why) from error

    return Router(
        [
            BootTwin.answered_by(lambda request: exercise.boot(request.state)),
            SaveTwin.answered_by(lambda _: machine.save()),
            ForgetTwinState.answered_by(lambda request: machine.layers.forget(request.state)),
            FindWorkloads.answered_by(lambda _: exercise.find()),
            ExerciseWorkloads.answered_by(lambda request: exercise.broken(request.numbers)),
            LookForOutage.answered_by(
                lambda request: exercise.outage(request.numbers, when_idle=request.when_idle)
            ),
            AskTwin.answered_by(pass_on),
        ]
    )


def _twins_cgroup() -> str:
    """Move this process into a subgroup of its unit's, and return the path of one for the twin."""
    own = files.text_of("/proc/self/cgroup").rpartition("0::")[2].strip()
    unit = Path(f"/sys/fs/cgroup{own}")
    if not (unit / "cgroup.kill").exists():
        raise OSError("the kernel cannot end all processes of a cgroup at once")
    (unit / "keeper").mkdir()
    (unit / "keeper" / "cgroup.procs").write_text(str(os.getpid()))
    return str(unit / "twin")


def _end_with_the_lease(helper: socket.socket, lock: int, lease: float) -> None:
    """End this process when the helper hangs up, or when nobody renews the claim any longer."""
    hang_up = select.poll()
    hang_up.register(helper, select.POLLHUP)
    seen, since = 0.0, time.monotonic()
    while not hang_up.poll(_LOOK_MILLISECONDS) and time.monotonic() - since < lease:
        if (renewal := os.fstat(lock).st_mtime) != seen:
            seen, since = renewal, time.monotonic()
    os._exit(0)
