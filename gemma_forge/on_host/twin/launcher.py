"""The helper's side of the twin: start the keeper, pass requests on to it, and stop it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import commands, ports, units
from gemma_forge.on_host.twin import container, keeper, limits, network, wire
from gemma_forge.on_host.twin.limits import Limits
from gemma_forge.on_host.twin.wire import Peer, PeerGoneError
from gemma_forge.on_host.twin.workloads.common import HostFacts
from gemma_forge.protocol.link import Reply, Request
from gemma_forge.protocol.messages.twin import NoTwin, TwinSettings

_START_SECONDS = 120
_PROPERTIES = (
    "Delegate=yes",
    f"RuntimeDirectory={os.path.basename(keeper.FOLDER)}",
    "RuntimeDirectoryMode=700",
    "KillSignal=SIGKILL",  # nothing in a twin is worth an orderly end
    "OOMPolicy=continue",  # a workload that is killed for its memory costs only itself
)


class Launcher:
    """Keeps at most one keeper. A request to it is given up once `is_cancelled()`."""

    def __init__(self, claim: Claim, is_cancelled: Callable[[], bool]) -> None:
        self._claim = claim
        self._is_cancelled = is_cancelled
        self._keeper: Peer | None = None

    def start(self, settings: TwinSettings) -> NoTwin | None:
        """Start a keeper, or say why no twin can be made."""
        if not self._claim.held or store_dir.manifest():
            raise OSError("the host is not claimed, or a change is open")
        self.stop()
        caps = Limits.for_host()
        if no_twin := _lack(caps):
            return no_twin
        facts = _read_host(settings)
        self._keeper = self._start_keeper(caps)
        return self.ask(keeper.Prepare(facts, caps, self._claim.config.lease))

    def ask(self, request: Request[Reply]) -> Reply:
        if not self._keeper:
            raise OSError("there is no twin")
        try:
            return self._keeper.ask(request)
        except PeerGoneError:
            self.stop()
            raise

    def stop(self) -> None:
        """End the keeper and its twin, also one that an earlier helper has left."""
        if self._keeper:
            self._keeper.close()
            self._keeper = None
        if self._claim.held:
            commands.run(["systemctl", "stop", store_dir.TWIN])
            shutil.rmtree(keeper.FOLDER, ignore_errors=True)

    def _start_keeper(self, caps: Limits) -> Peer:
        """Start the keeper as a service. So it has no login id, by which audit rules choose."""
        os.mkdir(keeper.FOLDER, 0o700)
        program = f"{keeper.FOLDER}/helper.pyz"
        Path(program).write_bytes(Path(sys.argv[0]).read_bytes())
        argv = ["systemd-run", "--quiet", "--collect", f"--unit={store_dir.TWIN}"]
        argv.append("--description=gemma-forge twin: a throw-away copy of this host")
        argv += [f"--property={one}" for one in (*_PROPERTIES, *caps.unit_properties())]
        with wire.listen(keeper.SOCKET) as door:
            try:
                commands.output(*argv, sys.executable, "-I", program, "keep-twin")
                return Peer.accept(door, _START_SECONDS, self._is_awaited)
            except OSError as error:
                self.stop()
                log = f"journalctl -u {store_dir.TWIN}"
                raise OSError(
                    f"the twin's service does not start ({error}); see `{log}`"
                ) from error

    def _is_awaited(self) -> bool:
        return os.path.isdir(keeper.FOLDER) and not self._is_cancelled()


def _lack(caps: Limits) -> NoTwin | None:
    """Tell what the host lacks for a twin, if anything."""
    if not shutil.which(container.NSPAWN, path=commands.PATH):
        cure = "Install it there with `dnf install systemd-container`"
        return NoTwin(f"{container.NSPAWN} is not installed", cure)
    if caps.memory_bytes < limits.LEAST_MEMORY:
        free, needed = 2 * caps.memory_bytes >> 20, 2 * limits.LEAST_MEMORY >> 20
        return NoTwin(f"it has {free} MB of free memory, and needs {needed} MB", "Free some memory")
    return None


def _read_host(settings: TwinSettings) -> HostFacts:
    running = {name: unit for name, unit in units.read().items() if unit.running}
    lasting = {name: unit for name, unit in running.items() if not unit.transient}
    return HostFacts(
        settings,
        account=os.environ.get("SUDO_USER", "root"),
        running=tuple(lasting),
        started_by_hand=tuple(
            n
            for n, unit in lasting.items()
            if not (unit.wanted or unit.is_on_demand or unit.on_bus)
        ),
        sockets=tuple(ports.listening(with_programs=True)),
        interfaces=network.read_host(),
    )
