"""Lay a run's conversation out for a page: the report and `view` show it in the same way."""

import json
import shlex
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Kind
from gemma_forge.record.run import RunState
from gemma_forge.reports import change_list
from gemma_forge.reports.conversation import AGENTS, ConversationEntry, Iteration

_TITLES = {Kind.OPTIONS: "Resumed", Kind.REBOOT: "Reboot", Kind.STOP: "End"}


@dataclass(frozen=True)
class Said:
    """A step of an iteration: a model's reply, a tool's result, or an act of code."""

    entry: ConversationEntry
    is_last_of_turn: bool  # a request that was tried again has several replies
    was_refused: bool  # a tool has refused this reply's call

    @property
    def is_failure(self) -> bool:
        if self.entry.is_reply:
            return bool(self.entry.error or not self.entry.calls)
        return self.entry.kind in (Kind.REFUSAL, Kind.TRACED)

    def commands(self, run_id: str) -> list[str]:
        """Write the commands that ask this turn again, and that make it a case for `eval`.

        The case names the tool that the model has called, unless that call was no use.
        """
        entry = self.entry
        is_usable = not (self.is_failure or self.was_refused)
        tool = entry.calls[0].name if is_usable else "TOOL"
        turn = (run_id, "--turn", str(entry.turn))
        return [
            shlex.join(("gemma-forge", "replay", *turn)),
            shlex.join(("gemma-forge", "add-case", *turn, "--right", tool)),
        ]


@dataclass(frozen=True)
class Judged:
    """A step of an iteration: how one of its changes ended."""

    change: Change
    lost_at_reboot: Set[str]  # the rules whose fixes were taken back again

    @classmethod
    def of(cls, run: RunState, number: int) -> "Judged":
        return cls(run.changes[number], run.lost_at_reboot.get(number, set()))

    @property
    def is_failure(self) -> bool:
        is_untried = self.change.state is State.ABANDONED and not self.change.verdict.left_out
        return not is_untried and self.change.state not in (State.KEPT, State.OPEN)

    @property
    def ending(self) -> str:
        return change_list.ending_of(self.change, self.lost_at_reboot)


@dataclass(frozen=True)
class ShownIteration:
    """An iteration with its steps in reading order."""

    iteration: Iteration
    steps: Sequence[Said | Judged]

    @property
    def number(self) -> int:
        return self.iteration.number

    @property
    def title(self) -> str:
        """Say what the iteration has done apart from working on rules, if anything."""
        kinds = self.iteration.kinds
        if not self.number:
            return "Undo" if Kind.UNDO in kinds else "Start"
        if title := next((title for kind, title in _TITLES.items() if kind in kinds), None):
            return title
        return "" if self.iteration.rules else "Between rules"

    @property
    def verdicts(self) -> list[Judged]:
        return [step for step in self.steps if isinstance(step, Judged)]

    @property
    def failures(self) -> int:
        return sum(step.is_failure for step in self.steps)

    @property
    def turns(self) -> list[int]:
        replies = (entry for entry in self.iteration.entries if entry.is_reply)
        return sorted({entry.turn for entry in replies if entry.turn})

    @property
    def began(self) -> datetime:
        return self.iteration.entries[0].time


@dataclass(frozen=True)
class RoleUsage:
    """The calls and tokens of one role's model."""

    role: str
    calls: int
    prompt: int
    cached: int
    completion: int


def shown(iterations: Sequence[Iteration], run: RunState) -> list[ShownIteration]:
    """Lay out the iterations in which something was said.

    A change's verdict stands in the first one that tells of it. A resumed run may mention it again.
    """
    unplaced, listed = set(run.changes), []
    for iteration in (one for one in iterations if one.entries):
        due = {number: at for number, at in iteration.settled_at.items() if number in unplaced}
        unplaced -= due.keys()
        listed.append(ShownIteration(iteration, _steps(iteration.entries, due, run)))
    return listed


def _steps(
    entries: Sequence[ConversationEntry], due: dict[int, int], run: RunState
) -> list[Said | Judged]:
    """List the entries with the verdicts between them. `due` has each change's place."""
    last_reply = {entry.turn: entry for entry in entries if entry.is_reply}
    refused = {entry.turn for entry in entries if entry.kind is Kind.REFUSAL}
    steps: list[Said | Judged] = []
    for index, entry in enumerate(entries):
        if not entry.is_result:  # a result stays beside its call
            for number in [number for number, at in due.items() if at <= index]:
                steps.append(Judged.of(run, number))
                del due[number]
        if entry.text or entry.is_reply:
            steps.append(Said(entry, last_reply.get(entry.turn) is entry, entry.turn in refused))
    return [*steps, *(Judged.of(run, number) for number in due)]


def usage(entries: Sequence[ConversationEntry]) -> list[RoleUsage]:
    """Count the calls and tokens of each role that has asked its model."""
    by_role = {role: [e for e in entries if e.is_reply and e.actor is role] for role in AGENTS}
    return [
        RoleUsage(
            role,
            len(replies),
            sum(reply.prompt_tokens for reply in replies),
            sum(reply.cached_tokens for reply in replies),
            sum(reply.completion_tokens for reply in replies),
        )
        for role, replies in by_role.items()
        if replies
    ]


def packed_requests(bodies: Sequence[Mapping[str, Any]]) -> str:
    """Write a run's requests as JSON for conversation.js, with each repeated part only once.

    Nearly all of a request is in earlier ones: the instructions, the tools and the turn's earlier
    messages. So each is a list of indexes into `parts`: first the body without its messages, and
    then each message.
    """
    parts: dict[str, int] = {}

    def index_of(part: object) -> int:
        return parts.setdefault(json.dumps(part), len(parts))

    turns = [
        [index_of({**body, "messages": []}), *map(index_of, body["messages"])] for body in bodies
    ]
    return f'{{"parts": [{",".join(parts)}], "turns": {json.dumps(turns)}}}'
