"""The handler for evidence of use."""

from __future__ import annotations

from gemma_forge.on_host.in_use.guard import UseGuard
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.in_use import FindUses


def routes(guard: UseGuard) -> list[Route]:
    return [FindUses.answered_by(guard.objections_by_rule)]
