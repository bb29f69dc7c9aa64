"""The interlock for an agent that is stuck. It defers the rules, so that the run goes on."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from gemma_forge.errors import RefusalError
from gemma_forge.record.enums import Actor
from gemma_forge.record.events import WorkStopped
from gemma_forge.record.outcome import with_last_failure
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.planning.offers import on_offer
from gemma_forge.remediation.planning.refusals import SelectionError
from gemma_forge.settings import Role

STALLS_PER_RULE = 2  # of the Worker or the Auditor, after which the rule is deferred
MOST_STALLS_WITHOUT_A_DECISION = 6  # of an agent that has decided nothing in the whole run


class Stalls:
    """Ends used-up turns. It stops the run only for an agent that never decides anything."""

    def __init__(self, operations: Operations) -> None:
        self.has_stopped_the_run = False
        self._operations = operations
        self._by_rule: Counter[str] = Counter()
        self._have_decided: set[Role] = set()
        self._undecided: Counter[Role] = Counter()  # stalls, by agent with no decision yet

    @property
    def has_a_silent_agent(self) -> bool:
        """Tell whether an agent has been stuck, and has not made one decision in the run."""
        return bool(self._undecided.total())

    def note_decision(self, role: Role) -> None:
        """Note that the agent has decided something, so that its stalls no longer stop the run."""
        self._have_decided.add(role)
        del self._undecided[role]

    async def end_turn(self, role: Role, last_words: str, hopeless: SelectionError | None) -> None:
        """End a turn that was used up. `hopeless` is a rule that the Architect kept selecting."""
        if role not in self._have_decided and not hopeless:
            self._undecided[role] += 1
        said = f" Its last words: {last_words}" if last_words else ""
        if role is Role.ARCHITECT:
            await self._move_architect_on(hopeless)
        elif role is Role.WORKER:
            rule_ids = self._operations.expect_assignment().rule_ids
            self._operations.abandon(f"The Worker found no fix that runs.{said}")
            self._defer_if_stuck(rule_ids, role)
        else:
            why = f"The Auditor gave no verdict.{said}"
            change = await self._operations.revert(Actor.INTERLOCK, why)
            if not change.harm:  # harm is reason enough, so the rule is not counted as stuck
                self._defer_if_stuck(change.rule_ids, role)
        if self._undecided[role] >= MOST_STALLS_WITHOUT_A_DECISION:
            self._stop(role)

    def _defer_if_stuck(self, rule_ids: Sequence[str], role: Role) -> None:
        self._by_rule.update(rule_ids)
        still_open = (rule_id for rule_id in rule_ids if self._operations.worklist[rule_id].is_open)
        if stuck := [r for r in still_open if self._by_rule[r] >= STALLS_PER_RULE]:
            self._defer(stuck, f"the {role.title()} was stuck on it")

    async def _move_architect_on(self, hopeless: SelectionError | None) -> None:
        """Defer the rule that the Architect insists on, or else the first offer.

        With no offer left, finish the run. Stop it if an agent has never decided anything.
        """
        operations = self._operations
        offers = on_offer(operations.worklist)
        if hopeless:
            self._defer([hopeless.rule_id], f"it {hopeless.why}")
        elif self._undecided[Role.ARCHITECT] or (self.has_a_silent_agent and not offers):
            self._stop(self._undecided.most_common(1)[0][0])
        elif offers:
            self._defer(offers[0].rule_ids, "the Architect was stuck on it")
        else:
            with contextlib.suppress(RefusalError):  # the reboot or the scan has brought new work
                await operations.finish(Actor.INTERLOCK, "Every rule was tried or deferred.")

    def _defer(self, rule_ids: Sequence[str], why: str) -> None:
        if len(rule_ids) == 1:
            why = with_last_failure(why, self._operations.worklist[rule_ids[0]].state)
        self._operations.defer_stuck(rule_ids, why)

    def _stop(self, role: Role) -> None:
        self.has_stopped_the_run = True
        why = f"The {role.title()} has not made one decision, so the run stops."
        self._operations.record.add(WorkStopped(actor=Actor.INTERLOCK, text=why))
