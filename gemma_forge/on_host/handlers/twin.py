"""Handlers for the twin. Its keeper answers all but the requests to start and to stop."""

from __future__ import annotations

from gemma_forge.on_host.twin.launcher import Launcher
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.twin import (
    AskTwin,
    BootTwin,
    ExerciseWorkloads,
    FindWorkloads,
    ForgetTwinState,
    LookForOutage,
    SaveTwin,
    StartTwin,
    StopTwin,
)


def routes(launcher: Launcher) -> list[Route]:
    return [
        StartTwin.answered_by(lambda request: launcher.start(request.settings)),
        StopTwin.answered_by(lambda _: launcher.stop()),
        BootTwin.answered_by(launcher.ask),
        SaveTwin.answered_by(launcher.ask),
        ForgetTwinState.answered_by(launcher.ask),
        FindWorkloads.answered_by(launcher.ask),
        ExerciseWorkloads.answered_by(launcher.ask),
        LookForOutage.answered_by(launcher.ask),
        AskTwin.answered_by(launcher.ask),
    ]
