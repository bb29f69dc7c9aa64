"""Join the handlers of all subjects, and give them what they share."""

from __future__ import annotations

import os
from collections.abc import Callable

from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.daemons.common.readings import Readings
from gemma_forge.on_host.handlers import boot, forecast, in_use, inspection, twin, undo
from gemma_forge.on_host.handlers.changes import ChangeHandlers
from gemma_forge.on_host.handlers.probing import ProbeHandlers
from gemma_forge.on_host.handlers.session import SessionHandlers
from gemma_forge.on_host.in_use.guard import UseGuard
from gemma_forge.on_host.probes.service_start import RestartedServices
from gemma_forge.on_host.twin.launcher import Launcher
from gemma_forge.protocol.link import Router


def router(
    claim: Claim, checkpoints: Checkpoints, is_cancelled: Callable[[], bool] = lambda: False
) -> Router:
    """Return a router that answers every request. A command is killed once `is_cancelled()`."""
    account = os.environ.get("SUDO_USER", "root")
    readings, restarted = Readings(), RestartedServices()
    uses = UseGuard(account, readings)
    return Router(
        [
            *SessionHandlers(claim, account, is_cancelled).routes(),
            *ChangeHandlers(checkpoints, readings, restarted, uses, is_cancelled).routes(),
            *ProbeHandlers(claim, account, restarted).routes(),
            *inspection.routes(readings),
            *in_use.routes(uses),
            *forecast.routes(),
            *undo.routes(checkpoints),
            *boot.routes(checkpoints),
            *twin.routes(Launcher(claim, is_cancelled)),
        ]
    )
