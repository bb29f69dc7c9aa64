"""The twin as a machine that can be booted, saved and asked, and that a guard watches."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gemma_forge.on_host.system import mounts
from gemma_forge.on_host.twin import kernel, layers, resident_messages, stand_ins, wire
from gemma_forge.on_host.twin.container import Container
from gemma_forge.on_host.twin.layers import Layers
from gemma_forge.on_host.twin.limits import Guard, Limits
from gemma_forge.on_host.twin.network import Interface, TwinNetwork
from gemma_forge.on_host.twin.wire import Peer, PeerGoneError
from gemma_forge.on_host.twin.workloads import outputs
from gemma_forge.protocol.messages.twin import HOST_STATE

_FOLDER = "/run/twin"
_SHARED_MEMORY = "/dev/shm"  # no piece: nspawn gives the twin an empty one
_GUARD_SECONDS = 0.05
_RESIDENT_SECONDS = 300


class _Boot(NamedTuple):
    network: TwinNetwork
    container: Container


class Machine:
    """Boots twins, one at a time. The process must have its own mounts and network already."""

    def __init__(
        self,
        limits: Limits,
        interfaces: Sequence[Interface],
        never_run: Sequence[str],
        program: bytes,
        cgroup: str,
    ) -> None:
        self._interfaces = interfaces
        self._never_run = never_run
        self._cgroup = cgroup
        table = mounts.table()
        self._shared_memory = [mount for mount in table if mount.point == _SHARED_MEMORY][-1:]
        # From here on, all that this process and nspawn put into /run ends with them.
        kernel.mount("tmpfs", "/run", "mode=755")
        self._shared = f"{_FOLDER}-shared"
        for folder in (_FOLDER, self._shared):
            os.mkdir(folder, 0o700)
        kernel.mount("tmpfs", _FOLDER, f"mode=700,size={limits.disk_bytes},nr_inodes=0")
        Path(self._shared, os.path.basename(resident_messages.PROGRAM)).write_bytes(program)
        self._door = wire.listen(f"{self._shared}/{os.path.basename(resident_messages.DOOR)}")
        self.layers = Layers(_FOLDER, table)
        # A link among the twin's files could lead one of our writes to the host's own.
        for mount in layers.local_file_systems(table):
            kernel.set_flags(mount.point, {"ro", *kernel.FLAGS.keys() & set(mount.options)})
        self.guard = Guard(limits, _FOLDER)
        self.state = HOST_STATE  # from which the running twin was booted
        self.excess: str | None = None  # why the guard has ended it
        self._boot: _Boot | None = None
        self._resident: Peer | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def is_running(self) -> bool:
        return bool(self._boot and self._resident and self._boot.container.is_running)

    @property
    def resident(self) -> Peer:
        if not self._resident:
            raise PeerGoneError("no twin is running")
        return self._resident

    def boot(self, state: int, kept_off: Sequence[str]) -> None:
        """Boot a state, until the resident answers. Raises `PeerGoneError` if it does not."""
        self.halt()
        self.state, self.excess = state, None
        self.guard.note_boot()
        root = self.layers.root
        self.layers.mount(state)
        if state == HOST_STATE:
            stand_ins.adapt(root, self._never_run)
        stand_ins.keep_off(root, kept_off)
        self.layers.apply_mount_flags()
        points = "".join(f"{point}\0" for point in self.layers.points)
        Path(self.layers.top, os.path.basename(outputs.POINTS)).write_bytes(os.fsencode(points))
        network = TwinNetwork(self._interfaces)
        shown = {resident_messages.SHARED: self._shared, outputs.TOP_LAYER: self.layers.top}
        is_noexec = any("noexec" in self.layers.flags_of(one) for one in self._shared_memory)
        options = [f"--tmpfs={_SHARED_MEMORY}:mode=1777,noexec"] if is_noexec else []
        log = f"{_FOLDER}/console"
        container = Container(root, network.path, self._cgroup, shown, log, options)
        self._boot = _Boot(network, container)
        self._resident = Peer.accept(self._door, _RESIDENT_SECONDS, lambda: container.is_running)

    def save(self) -> int:
        """Save the running twin's files as a power cut would leave them, and return the state."""
        if not (self._boot and self.is_running):
            raise PeerGoneError("no twin is running")
        with self._boot.container.frozen():
            return self.layers.save()

    def log(self) -> str:
        return self._boot.container.log() if self._boot else ""

    def halt(self) -> None:
        """End the running twin, if there is one, and throw away what it has not saved."""
        boot, resident = self._boot, self._resident
        self._boot = self._resident = None
        if resident:
            resident.close()
        if boot:
            boot.container.close()
            boot.network.close()
        self.layers.unmount()

    def _watch(self) -> None:
        while True:
            time.sleep(_GUARD_SECONDS)
            boot = self._boot
            if not boot or self.excess:
                continue
            try:
                excess = self.guard.excess()
            except (OSError, LookupError) as error:  # no twin may run unguarded
                excess = f"keeps the twin's guard from reading the host's load ({error})"
            if excess:
                self.excess = excess
                boot.container.kill()
