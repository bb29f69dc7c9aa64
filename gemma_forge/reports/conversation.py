"""A run's events as a conversation: iterations, each from a choice of rules to its verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gemma_forge.record.events import Actor, Ending, Kind
from gemma_forge.record.reading import StoredEvent
from gemma_forge.remediation.order import matches
from gemma_forge.reports import host_output

AGENTS = (Actor.ARCHITECT, Actor.WORKER, Actor.AUDITOR)
_UNSPOKEN = (Kind.RULES, Kind.WAIVERS, Kind.INSTRUCTIONS, Kind.TIME, Kind.OPTIONS)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """A model's reply, a tool's result, or something that code did."""

    time: datetime
    actor: Actor
    kind: Kind
    text: str
    seconds: float | None = None
    turn: int | None = None
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    error: str | None = None  # why a reply was not used
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0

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
    number: int  # 0 for the set-up
    rules: list[str] = field(default_factory=list)
    changes: list[int] = field(default_factory=list)
    deferred: bool = False
    entries: list[Entry] = field(default_factory=list)

    def endings(self, states: Mapping[int, str]) -> list[Ending]:
        found = [Ending(states.get(number, Ending.OPEN)) for number in self.changes]
        return [*found, *[Ending.DEFERRED] * self.deferred]


class Conversation:
    """Grows as it is fed, and never alters an entry, so that a live run can be followed."""

    def __init__(self, events: Iterable[StoredEvent] = ()) -> None:
        self.iterations = [Iteration(0)]
        self.last_id = 0
        self._turn = 0
        self._since: datetime | None = None
        self.feed(events)

    def feed(self, events: Iterable[StoredEvent]) -> None:
        for event in events:
            self.last_id = event.id
            if self._opens_iteration(event):
                self.iterations.append(Iteration(len(self.iterations)))
            iteration = self.iterations[-1]
            if event.kind in (Kind.SELECT, Kind.DEFER):
                iteration.rules += event.data["rules"]
                iteration.deferred |= event.kind is Kind.DEFER
            if (change := event.data.get("change")) and change not in iteration.changes:
                iteration.changes.append(change)
            if entry := self._entry(event):
                iteration.entries.append(entry)

    def _opens_iteration(self, event: StoredEvent) -> bool:
        chooses = (event.actor, event.kind) == (Actor.ARCHITECT, Kind.MODEL_REQUEST) or (
            event.actor is Actor.POLICY and event.kind in (Kind.SELECT, Kind.DEFER)
        )
        current = self.iterations[-1]
        if event.kind in (Kind.REBOOT, Kind.SCAN, Kind.STOP, Kind.OPTIONS):
            return bool(current.rules) and event.actor not in (Actor.INTERLOCK, Actor.PERSON)
        return chooses and (bool(current.rules) or not current.number)

    def _entry(self, event: StoredEvent) -> Entry | None:
        head = (event.time, event.actor, event.kind)
        if event.kind in (Kind.MODEL_REQUEST, Kind.TOOL_CALL):
            self._turn += event.kind is Kind.MODEL_REQUEST
            self._since = event.time
            return None
        if event.kind is Kind.MODEL_REPLY:
            return Entry(
                *(*head, event.text, self._lap(event), self._turn, event.data["reasoning"]),
                calls=tuple(Call(c["name"], c["arguments"]) for c in event.data["calls"]),
                error=event.data["error"],
                prompt_tokens=event.data["prompt_tokens"],
                cached_tokens=event.data["cached_tokens"] or 0,
                completion_tokens=event.data["completion_tokens"],
            )
        if event.kind in (Kind.TOOL_RESULT, Kind.REFUSAL):
            result = host_output.without_secrets(event.data["result"])
            return Entry(*head, result, self._lap(event), self._turn)
        # An agent's decision is already there, as its call.
        if event.actor in AGENTS or event.kind in _UNSPOKEN:
            return None
        return Entry(*head, event.text)

    def _lap(self, event: StoredEvent) -> float | None:
        """A turn's tries are recorded together, so the first one has the time of all."""
        since, self._since = self._since, None
        return round((event.time - since).total_seconds(), 1) if since else None


@dataclass(frozen=True)
class Filter:
    rules: Sequence[str] = ()
    actors: Sequence[Actor] = ()
    endings: Sequence[Ending] = ()

    def admits(self, iteration: Iteration, states: Mapping[int, str]) -> bool:
        named = not self.rules or any(matches(rule, self.rules) for rule in iteration.rules)
        return named and (not self.endings or bool({*self.endings} & {*iteration.endings(states)}))

    def shows(self, entry: Entry) -> bool:
        return not self.actors or entry.actor in self.actors
