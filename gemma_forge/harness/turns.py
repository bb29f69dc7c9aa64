"""Whose turn it is, and the interlocks for an agent that does not use its turn."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from gemma_forge.errors import RefusalError
from gemma_forge.harness.briefing.turn import next_call, opening
from gemma_forge.history.events import WorkStopped
from gemma_forge.history.words import Actor
from gemma_forge.remediation.menu import NoOpenRuleError
from gemma_forge.remediation.operations import Operations, RepeatedScriptError
from gemma_forge.settings import Role

MOST_CALLS = {Role.ARCHITECT: 10, Role.WORKER: 12, Role.AUDITOR: 6}  # without a decision
MOST_SILENCES = 3  # replies without a call, in one turn
MOST_SAME_REFUSALS = 3
MOST_FAILED_SCRIPTS = 4  # for one selection
MOST_INTERLOCKS = 3  # in a row, with no verdict and no deferral between them
_REPEAT = "a script that was refused as a repeat"


@dataclass
class Turn:
    """It lasts until the agent hands over to the next one, or an interlock ends it."""

    role: Role
    first_change: int
    briefing: str = ""
    calls: int = 0
    tries: int = 0
    silences: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    last_words: str = ""


class Turns:
    def __init__(self, operations: Operations) -> None:
        self.operations = operations
        self.has_tries = True  # until the Worker's context proves too small for their tools
        self.tool_lock = asyncio.Lock()
        self.current: Turn | None = None
        self.stalled = False
        self.misnames_rules = False
        self._interlocks = 0
        self._open_rules = len(operations.worklist.open_rules())

    @property
    def speaker(self) -> Role | None:
        if self.operations.finished or self.stalled:
            return None
        if self.operations.open_change:
            return Role.AUDITOR
        return Role.WORKER if self.operations.assignment else Role.ARCHITECT

    async def begin(self, role: Role) -> None:
        first_change = len(self.operations.worklist.changes)
        told = await opening(role, self.operations, has_tries=self.has_tries)
        self.current = Turn(role, first_change, told)

    def next_call(self, role: Role) -> str:
        refusals = self.current.refusals if self.current else Counter()
        return next_call(
            role,
            self.operations,
            has_tries=self.has_tries,
            refused=bool(refusals),
            repeats=refusals[_REPEAT],
        )

    def note_refusal(self, refusal: RefusalError) -> None:
        self.misnames_rules |= isinstance(refusal, NoOpenRuleError)
        if self.current:
            is_repeat = isinstance(refusal, RepeatedScriptError)  # whichever script it is
            self.current.refusals[_REPEAT if is_repeat else str(refusal)] += 1

    def is_used_up(self, turn: Turn) -> bool:
        if (left := len(self.operations.worklist.open_rules())) != self._open_rules:
            self._open_rules, self._interlocks = left, 0
            turn.calls = turn.silences = 0
            turn.refusals.clear()
        own = self.operations.worklist.changes[turn.first_change :]
        if (tries := sum(c.is_try for c in own)) > turn.tries:
            turn.tries, turn.calls = tries, 0  # they have a budget of their own
        failed_scripts = len(own) - tries
        return (
            turn.calls >= MOST_CALLS[turn.role]
            or turn.silences >= MOST_SILENCES
            or max(turn.refusals.values(), default=0) >= MOST_SAME_REFUSALS
            or failed_scripts >= MOST_FAILED_SCRIPTS
        )

    async def after_speaking(self, turn: Turn) -> None:
        """An agent that only talked keeps its turn, and is asked again when the loop returns."""
        if self.speaker is not turn.role:
            self.current = None
            if turn.role is Role.AUDITOR:
                self._interlocks = 0
        elif self.is_used_up(turn):
            self.current = None
            await self._interlock(turn)

    async def _interlock(self, turn: Turn) -> None:
        # A Worker whose scripts ran and failed has met a hard rule, and has not stalled.
        ran_scripts = len(self.operations.worklist.changes) > turn.first_change
        self._interlocks += not (turn.role is Role.WORKER and ran_scripts)
        said = f" Its last words: {turn.last_words}" if turn.last_words else ""
        if turn.role is Role.AUDITOR:
            await self.operations.revert(Actor.INTERLOCK, f"The Auditor gave no verdict.{said}")
        elif turn.role is Role.WORKER:
            self.operations.abandon(f"The Worker found no fix that runs.{said}")
        if turn.role is Role.ARCHITECT or self._interlocks >= MOST_INTERLOCKS:
            self.stalled = True
            why = f"The {turn.role.title()} loops or calls no tool, so the run stops."
            self.operations.record.add(WorkStopped(actor=Actor.INTERLOCK, text=why))
