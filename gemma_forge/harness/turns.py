"""Track whose turn it is, and notice when an agent has used its turn up without a decision."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from google.adk.events import Event
from google.genai import types

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.harness import repeats
from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.harness.briefing.turn import next_call, opening
from gemma_forge.harness.context import said_by_user
from gemma_forge.harness.forced_moves import forced_move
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
    exchanges: list[types.Content] = field(default_factory=list)  # its replies and their results
    calls: int = 0
    scripts: int = 0  # the Worker's that have run, tries included
    is_forced: bool = False  # its latest call was a forced move, and so no decision
    silences: int = 0  # replies without a call
    refusals: Counter[str] = field(default_factory=Counter)
    repeated_tools: list[str] = field(default_factory=list)  # of the replies dropped in a row
    last_words: str = ""
    refused_selection: SelectionError | None = None  # its last selection of a hopeless rule


class Turns:
    """The turns of one run. The three agents and their tools share it."""

    def __init__(self, operations: Operations, wording: Mapping[Role, Wording]) -> None:
        self.operations = operations
        self.wording = wording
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

    def expect(self, role: Role) -> None:
        """Raise unless the loop has come to this agent in the order of the work."""
        has_nothing_to_judge = role is Role.AUDITOR and self.speaker is Role.ARCHITECT
        if self.speaker is not role and not has_nothing_to_judge:
            raise RuntimeError(f"The loop came to the {role}, and the {self.speaker} is due.")

    async def begin(self, role: Role) -> Turn:
        first_change = len(self.operations.worklist.changes)
        told = await self.opening(role)
        self.current = Turn(role, first_change, len(self.operations.worklist.open_rules()), told)
        return self.current

    async def opening(self, role: Role) -> str:
        return await opening(self.operations, self.wording[role], has_tries=self.has_tries)

    def withhold_tries(self) -> None:
        """Stop offering the Worker its optional tools, because its context has no room for them."""
        self.has_tries = False

    def next_call(self, role: Role) -> str:
        refused = self.current.refusals[_REPEAT] if self.current else 0
        return next_call(
            self.operations, self.wording[role], has_tries=self.has_tries, repeats=refused
        )

    def note_event(self, turn: Turn, event: Event) -> None:
        """Add a reply or a result to the turn. A reply without a call gets a reminder."""
        if not event.content:
            return
        turn.exchanges.append(event.content)
        if event.get_function_responses():
            return
        words = "".join(part.text or "" for part in event.content.parts or () if not part.thought)
        turn.last_words = event.error_message or text.shorten(words, 150)
        if not event.get_function_calls():
            # An error counts twice, because the adapter has already asked more than once.
            turn.silences += 2 if event.error_message else 1
            fault = event.error_message or "That was not a tool call."
            turn.exchanges.append(said_by_user(f"{fault} {self.next_call(turn.role)}".strip()))

    def drops_as_repeat(self, calls: Sequence[types.FunctionCall]) -> bool:
        """Tell whether a reply with these calls is to be dropped, and the model sampled again."""
        turn = self.current
        assert turn
        tool = repeats.repeated_tool(calls, self.operations)
        if not tool or len(turn.repeated_tools) == repeats.MOST_RESAMPLES:
            turn.repeated_tools.clear()
            return False
        turn.repeated_tools.append(tool)
        turn.calls -= 1  # a dropped reply does not count against the turn
        return True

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
        has_acted = left != turn.open_rules or own or self.speaker is not role
        if has_acted and not turn.is_forced:
            self._stalls.note_decision(role)
        if left != turn.open_rules:
            turn.open_rules, turn.refused_selection = left, None
            turn.calls = turn.silences = 0
            turn.refusals.clear()
        scripts = sum(change.is_workers_try for change in own)
        if scripts > turn.scripts:  # scripts count against the rule's budget, not the turn's
            turn.scripts, turn.calls = scripts, 0

    def forced_move(self) -> types.FunctionCall | None:
        """Return the present turn's next call, if there is nothing to decide.

        None is made in a turn whose calls are being refused. Nor is a run finished that way while
        an agent has decided nothing, since it may have to stop instead.
        """
        turn = self.current
        assert turn
        may_stop = turn.role is Role.ARCHITECT and self._stalls.has_a_silent_agent
        is_refused = max(turn.refusals.values(), default=0) > 1
        call = None if may_stop or is_refused else forced_move(turn.role, self.operations)
        turn.is_forced = call is not None
        return call

    def goes_on(self, role: Role) -> bool:
        """Tell whether the role's model is to be asked again in its present turn."""
        return self.speaker is role and not (self.current and self._is_used_up(self.current))

    def _is_used_up(self, turn: Turn) -> bool:
        """Tell whether the agent has gone on for too long without a decision."""
        return (
            turn.calls >= MOST_CALLS[turn.role]
            or turn.silences >= MOST_SILENCES
            or max(turn.refusals.values(), default=0) >= MOST_SAME_REFUSALS
        )

    async def after_speaking(self, turn: Turn) -> None:
        """End the turn if it has passed to another role, or if it is used up."""
        async with self.tool_lock:  # the watcher may be ending the open change
            if self.speaker is not turn.role:
                self.current = None
            elif self._is_used_up(turn):
                self.current = None
                await self._stalls.end_turn(turn.role, turn.last_words, turn.refused_selection)
