"""Track whose turn it is, and notice when an agent has used its turn up without a decision."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from gemma_forge.errors import RefusalError
from gemma_forge.harness.briefing.turn import next_call, opening
from gemma_forge.harness.stalls import Stalls
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.phases import Assigned, AwaitingAccount, Finished, Idle, Open
from gemma_forge.remediation.planning.offers import NoOpenRuleError
from gemma_forge.remediation.planning.refusals import SelectionError
from gemma_forge.remediation.worker_scripts import RepeatedScriptError
from gemma_forge.settings import Role

MOST_CALLS = {Role.ARCHITECT: 10, Role.WORKER: 12, Role.AUDITOR: 6}  # without a decision
MOST_SILENCES = 3  # replies without a call, in one turn
MOST_SAME_REFUSALS = 3
_REPEAT = "a script that was refused as a repeat"


@dataclass
class Turn:
    """One agent's calls, until it hands over to the next agent or an interlock ends them."""

    role: Role
    first_change: int  # how many changes had a verdict when it began
    open_rules: int  # how many there were when the agent last closed or deferred one
    briefing: str = ""
    calls: int = 0
    scripts: int = 0  # the Worker's that have run, tries included
    silences: int = 0  # replies without a call
    refusals: Counter[str] = field(default_factory=Counter)
    last_words: str = ""
    refused_selection: SelectionError | None = None  # its last selection of a hopeless rule


class Turns:
    """The turns of one run. The three agents and their tools share it."""

    def __init__(self, operations: Operations) -> None:
        self.operations = operations
        self.has_tries = True  # until the Worker's context proves too small for their tools
        self.tool_lock = asyncio.Lock()
        self.current: Turn | None = None
        self.misnames_rules = False
        self._stalls = Stalls(operations)

    @property
    def speaker(self) -> Role | None:
        """Return the role whose turn it is, or None once the run is over."""
        if self._stalls.has_stopped_the_run:
            return None
        match self.operations.phase:
            case Idle():
                return Role.ARCHITECT
            case Assigned():
                return Role.WORKER
            case Open() | AwaitingAccount():
                return Role.AUDITOR
            case Finished():
                return None

    async def begin(self, role: Role) -> None:
        first_change = len(self.operations.worklist.changes)
        told = await opening(role, self.operations, has_tries=self.has_tries)
        self.current = Turn(role, first_change, len(self.operations.worklist.open_rules()), told)

    def withhold_tries(self) -> None:
        """Stop offering the Worker its optional tools, because its context has no room for them."""
        self.has_tries = False

    def next_call(self, role: Role) -> str:
        refusals = self.current.refusals if self.current else Counter()
        return next_call(role, self.operations, has_tries=self.has_tries, repeats=refusals[_REPEAT])

    def note_refusal(self, refusal: RefusalError) -> None:
        """Count a refused call against the current turn."""
        self.misnames_rules |= isinstance(refusal, NoOpenRuleError)
        if self.current:
            is_repeat = isinstance(refusal, RepeatedScriptError)  # whichever script it is
            self.current.refusals[_REPEAT if is_repeat else str(refusal)] += 1
            if isinstance(refusal, SelectionError):
                self.current.refused_selection = refusal

    def note_call(self, role: Role) -> None:
        """Note an accepted call. If it closed or deferred a rule, the turn's limits start again."""
        if not (turn := self.current):
            return
        left = len(self.operations.worklist.open_rules())
        own = self.operations.worklist.changes[turn.first_change :]
        if left != turn.open_rules or own or self.speaker is not role:
            self._stalls.note_decision(role)
        if left != turn.open_rules:
            turn.open_rules, turn.refused_selection = left, None
            turn.calls = turn.silences = 0
            turn.refusals.clear()
        scripts = sum(change.is_workers_try for change in own)
        if scripts > turn.scripts:  # scripts count against the rule's budget, not the turn's
            turn.scripts, turn.calls = scripts, 0

    def is_used_up(self, turn: Turn) -> bool:
        """Tell whether the agent has gone on for too long without a decision."""
        return (
            turn.calls >= MOST_CALLS[turn.role]
            or turn.silences >= MOST_SILENCES
            or max(turn.refusals.values(), default=0) >= MOST_SAME_REFUSALS
        )

    async def after_speaking(self, turn: Turn) -> None:
        """End the turn if it has passed to another role, or if it is used up.

        An agent that only talked keeps its turn, and is asked again when the loop comes round.
        """
        async with self.tool_lock:  # the watcher may be ending the open change
            if self.speaker is not turn.role:
                self.current = None
            elif self.is_used_up(turn):
                self.current = None
                await self._stalls.end_turn(turn.role, turn.last_words, turn.refused_selection)
