"""Handlers for claiming the host, describing it, and running plain commands."""

from __future__ import annotations

import functools
import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gemma_forge.on_host.boot import guard
from gemma_forge.on_host.checkpoint import readiness, watchdog
from gemma_forge.on_host.checkpoint.claim import Claim, SessionConfig
from gemma_forge.on_host.inspection import offenders
from gemma_forge.on_host.probes import password
from gemma_forge.on_host.store import legacy, store_dir
from gemma_forge.on_host.system import commands, current_boot, identity, processes
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.offenders import ListOffenders, Offenders
from gemma_forge.protocol.messages.session import (
    Access,
    Capacity,
    CheckReadiness,
    ClaimAnswer,
    ClaimHost,
    Completed,
    HasOpenChange,
    HasUnrestoredChange,
    ReadCapacity,
    ReadIdentity,
    Readiness,
    RunCommands,
    TryPassword,
)

SHOWN_CHARACTERS = 16_000  # from the end of each of a command's two streams


class SessionHandlers:
    """Answers the requests of `messages/session`. `account` is the one that ran sudo."""

    def __init__(self, claim: Claim, account: str, is_cancelled: Callable[[], bool]) -> None:
        self._claim = claim
        self._account = account
        self._is_cancelled = is_cancelled

    def routes(self) -> list[Route]:
        return [
            ClaimHost.answered_by(self._claim_host),
            HasOpenChange.answered_by(lambda _: store_dir.manifest() is not None),
            HasUnrestoredChange.answered_by(lambda _: _has_unrestored_change()),
            ReadIdentity.answered_by(lambda _: identity.read()),
            ReadCapacity.answered_by(lambda _: _capacity()),
            CheckReadiness.answered_by(_readiness),
            TryPassword.answered_by(self._try_password),
            RunCommands.answered_by(self._run_commands),
            ListOffenders.answered_by(self._list_offenders),
        ]

    def _claim_host(self, request: ClaimHost) -> ClaimAnswer:
        access = Access.SETTLING
        if not current_boot.is_shutting_down():
            config = SessionConfig(request.lease, self._account, request.app_data, request.content)
            access = self._claim.take(config)
        if access is Access.MINE:
            guard.lift_deadline()
            current_boot.wait_for_boot()
        return ClaimAnswer(
            access,
            boot=current_boot.boot_id(),
            change_open=store_dir.manifest() is not None,
            unrestored=_has_unrestored_change(),
            watched=watchdog.is_running(),
            restoring=store_dir.manifest() == store_dir.RESTORING,
            trial_boot=guard.is_trial_boot(),
        )

    def _try_password(self, request: TryPassword) -> bool:
        return password.is_accepted(self._account, request.password)

    def _run_commands(self, request: RunCommands) -> tuple[Completed, ...]:
        waits = [
            commands.meanwhile(functools.partial(self._run, argv, request))
            for argv in request.argvs
        ]
        return tuple(wait() for wait in waits)

    def _list_offenders(self, request: ListOffenders) -> Offenders:
        outputs = ("results.xml", "*.result.xml")
        scan = RunCommands([request.argv], request.answer_seconds, request.inputs, outputs)
        written = self._run(request.argv, scan).files
        return offenders.by_rule(written) if outputs[0] in written else {}

    def _run(self, argv: Sequence[str], request: RunCommands) -> Completed:
        with store_dir.scratch_folder() as folder:
            for name, data in request.inputs.items():
                Path(folder, name).write_bytes(data)
            result = commands.run(argv, request.seconds, folder, self._is_cancelled)
            made = [
                Path(p) for pattern in request.outputs for p in glob.glob(f"{folder}/{pattern}")
            ]
            return Completed(
                result.status,
                result.stdout[-SHOWN_CHARACTERS:],
                result.stderr[-SHOWN_CHARACTERS:],
                {path.name: path.read_bytes() for path in made},
            )


def _has_unrestored_change() -> bool:
    """Tell whether a restore has failed, or only an older release can restore the checkpoint."""
    return store_dir.manifest() == store_dir.UNRESTORED or legacy.has_open_checkpoint()


def _capacity() -> Capacity:
    return Capacity(cores=len(os.sched_getaffinity(0)), spare_bytes=processes.available_memory())


def _readiness(request: CheckReadiness) -> Readiness:
    return Readiness(
        needed_bytes=readiness.needed_bytes(SessionConfig(app_data=request.app_data)),
        free_bytes=store_dir.free_bytes(),
        fault=readiness.fault(),
    )
