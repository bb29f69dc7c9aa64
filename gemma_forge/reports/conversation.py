"""Arrange a run's events as a conversation, in iterations from a choice of rules to a verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gemma_forge.record import events, legacy
from gemma_forge.record.enums import Actor, Ending, Kind
from gemma_forge.record.events import Event, Recorded
from gemma_forge.scap.content.names import matches

AGENTS = (Actor.ARCHITECT, Actor.WORKER, Actor.AUDITOR)
_ABOUT_A_CHANGE = (
    *(events.Applied, events.Checked, events.ChangeKept, events.ChangeReverted),
    *(events.Note, events.PersonAnswered),
)
_NOT_SHOWN = (
    *(Kind.OPTIONS, Kind.HOST, Kind.RULES, Kind.WAIVERS, Kind.OBSTACLES, Kind.INSTRUCTIONS),
    *(Kind.BOOT, Kind.TIME),
)


def change_told_of(event: Event) -> int | None:
    """Return the number of the change that the event is about, if it is about one."""
    return event.change if isinstance(event, _ABOUT_A_CHANGE) else None


@dataclass(frozen=True)
class RecordedCall:
    """A call of a tool, as the record has it."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class ConversationEntry:
    """One step of the conversation: a model's reply, a tool's result, or an act of code."""

    time: datetime
    actor: Actor
    kind: Kind
    text: str
    seconds: float | None = None
    turn: int | None = None
    reasoning: str = ""
    calls: tuple[RecordedCall, ...] = ()
    error: str | None = None  # why a reply was not used
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    raw_text: str | None = None  # what the model wrote, if its server showed that

    @property
    def is_reply(self) -> bool:
        return self.kind is Kind.MODEL_REPLY

    @property
    def is_result(self) -> bool:
        return self.kind in (Kind.TOOL_RESULT, Kind.REFUSAL)

    @property
    def cost(self) -> str:
        tokens = f"{self.prompt_tokens:,} tokens in, {self.completion_tokens:,} out"
        seconds = "" if self.seconds is None else f"{self.seconds:.1f} s"
        return ", ".join(filter(None, (tokens if self.is_reply else "", seconds)))


@dataclass
class Iteration:
    """One pass of the loop: the rules that were chosen, and what was said and done about them."""

    number: int  # 0 for the set-up
    first_event: int = 0  # its id in the record
    rules: list[str] = field(default_factory=list)
    changes: list[int] = field(default_factory=list)
    deferred: bool = False
    kinds: set[Kind] = field(default_factory=set)  # of its events, also those that are not shown
    entries: list[ConversationEntry] = field(default_factory=list)
    # By change, how many entries there were when the last event about it had been shown.
    settled_at: dict[int, int] = field(default_factory=dict)

    def endings(self, states: Mapping[int, str]) -> list[Ending]:
        """Return how each of its changes ended. `states` has the changes' states by number."""
        found = [Ending(states.get(number, Ending.OPEN)) for number in self.changes]
        if self.deferred:
            found.append(Ending.DEFERRED)
        return found


class Conversation:
    """The iterations of one run.

    More events can be fed in later, and no entry is ever altered, so a live run can be followed.
    """

    def __init__(self, recorded: Iterable[Recorded] = ()) -> None:
        self.iterations = [Iteration(0)]
        self.last_id = 0
        self._turn = 0
        self._since: datetime | None = None
        self.feed(recorded)

    def feed(self, recorded: Iterable[Recorded]) -> None:
        for one in recorded:
            self.last_id, event = one.id, one.event
            if self._opens_iteration(event):
                self.iterations.append(Iteration(len(self.iterations), one.id))
            iteration = self.iterations[-1]
            if isinstance(event, events.Selected | events.Deferred):
                iteration.rules += [rule for rule in event.rules if rule not in iteration.rules]
                iteration.deferred |= isinstance(event, events.Deferred)
            iteration.kinds.add(event.kind)
            change = change_told_of(event)
            if change and change not in iteration.changes:
                iteration.changes.append(change)
            if entry := self._entry(event, one.time):
                iteration.entries.append(entry)
            if change and not (event.actor in AGENTS and isinstance(event, events.Note)):
                iteration.settled_at[change] = len(iteration.entries)

    def _opens_iteration(self, event: Event) -> bool:
        chooses = (event.actor, event.kind) == (Actor.ARCHITECT, Kind.MODEL_REQUEST) or (
            event.actor is Actor.POLICY and event.kind in (Kind.SELECT, Kind.DEFER)
        )
        chooses |= isinstance(event, events.MoveForced) and event.role is Actor.ARCHITECT
        current = self.iterations[-1]
        if event.kind in (Kind.REBOOT, Kind.SCAN, Kind.STOP, Kind.OPTIONS):
            return bool(current.rules) and event.actor not in (Actor.INTERLOCK, Actor.PERSON)
        return chooses and (bool(current.rules) or not current.number)

    def _entry(self, event: Event, time: datetime) -> ConversationEntry | None:
        """Turn an event into an entry. Return None for one that is not shown."""
        head = (time, event.actor, event.kind)
        if isinstance(event, events.ModelAsked | events.ToolCalled):
            if isinstance(event, events.ModelAsked):
                self._turn += 1
            self._since = time
            return None
        if isinstance(event, events.ModelReplied):
            return ConversationEntry(
                *(*head, event.text, self._stop_clock(time), self._turn, event.reasoning),
                calls=tuple(RecordedCall(call["name"], call["arguments"]) for call in event.calls),
                error=event.error,
                prompt_tokens=event.prompt_tokens,
                cached_tokens=event.cached_tokens or 0,
                completion_tokens=event.completion_tokens,
                raw_text=event.raw_text,
            )
        if isinstance(event, events.ToolAnswered | events.ToolRefused):
            result = legacy.screened_tool_result(event.result)
            return ConversationEntry(*head, result, self._stop_clock(time), self._turn)
        if isinstance(event, events.Recalled | events.MoveForced):
            return (
                ConversationEntry(time, event.actor, Kind.NOTE, event.text) if event.text else None
            )
        # An agent's decision is already shown, as the call that it made.
        if event.actor in AGENTS or event.kind in _NOT_SHOWN:
            return None
        return ConversationEntry(*head, event.text)

    def _stop_clock(self, time: datetime) -> float | None:
        """Return the seconds since the last request or call, and stop that clock.

        A turn's tries are recorded together, so the first one gets the time of all.
        """
        since, self._since = self._since, None
        return round((time - since).total_seconds(), 1) if since else None


@dataclass(frozen=True)
class Filter:
    """Which iterations and entries a transcript shows. An empty field admits all."""

    rules: Sequence[str] = ()
    actors: Sequence[Actor] = ()
    endings: Sequence[Ending] = ()

    def admits(self, iteration: Iteration, states: Mapping[int, str]) -> bool:
        named = not self.rules or any(matches(rule, self.rules) for rule in iteration.rules)
        return named and (not self.endings or bool({*self.endings} & {*iteration.endings(states)}))

    def shows(self, entry: ConversationEntry) -> bool:
        return not self.actors or entry.actor in self.actors
