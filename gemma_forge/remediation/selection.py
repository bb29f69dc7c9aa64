"""Choose the rules to work on next, and give up those that cannot be fixed. No host is changed."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.change import Change, Script
from gemma_forge.record.enums import Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import transaction
from gemma_forge.remediation.phases import Assignment, Phases
from gemma_forge.remediation.planning import obstacles, offers, refusals
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remote.host import Host
from gemma_forge.site import keys
from gemma_forge.site.site_file import SECRET_KEY


@dataclass(frozen=True)
class Selector:
    """Makes assignments, and ends those that lead to no fix."""

    phases: Phases
    worklist: Worklist
    host: Host
    record: Record

    def select(self, actor: Actor, names: Sequence[str], plan: str) -> Assignment:
        self.phases.expect_idle()
        worklist = self.worklist
        rule_ids = offers.within_one_part(worklist, offers.resolve(worklist, names))
        rule_ids = offers.for_one_script(worklist, rule_ids)
        refusals.check_selection(worklist, rule_ids)
        assignment = Assignment(tuple(rule_ids), plan)
        self.phases.assign(assignment)
        said = f"{text.count(len(rule_ids), 'rule')} ({some(rule_ids, 3)}): {plan}"
        self.record.add(events.Selected(actor=actor, text=said, rules=rule_ids, plan=plan))
        return assignment

    def task_in_hand(self) -> Task:
        """Return the first assigned rule that has no ready fix, or else the first of all."""
        tasks = [self.worklist[r] for r in self.phases.expect_assignment().rule_ids]
        return next((task for task in tasks if not task.ready_fix), tasks[0])

    def defer_by_name(self, actor: Actor, name: str, reason: str) -> list[str]:
        self.phases.expect_idle()
        refusals.check_reason(reason)
        rule_ids = offers.resolve(self.worklist, [name])
        self.defer(actor, rule_ids, reason)
        return rule_ids

    def defer(self, actor: Actor, rule_ids: Sequence[str], reason: str) -> None:
        said = f"{some(rule_ids, 3)}: {reason}"
        self.record.add(events.Deferred(actor=actor, text=said, rules=rule_ids, reason=reason))
        obstacles.note_lacks(self.worklist, self.record, rule_ids)

    def give_up(self, actor: Actor, reason: str) -> Sequence[str]:
        rule_ids = self._rules_without_ready_fix()
        refusals.check_reason(reason)
        self.hand_back(actor, self.next_change(rule_ids), reason)
        self.defer(actor, rule_ids, reason)
        return rule_ids

    def ask_site(self, actor: Actor, key: str, why: str) -> str | None:
        rule_ids, key = self._rules_without_ready_fix(), key.strip("` ").lower()
        rules = [self.worklist[rule_id].rule for rule_id in rule_ids]
        known = [*keys.by_name(), *(f"values.{name}" for rule in rules for name in rule.values)]
        if key not in known:
            raise RefusalError(f"The site file has no such key. Name one of: {', '.join(known)}.")
        value = self.record.state.site.facts.get(key)
        if value is not None and key != SECRET_KEY:
            return value
        reason = f"needs `{key}` in the site file: {text.shorten(why, 80)}"
        # The Worker was briefed on the rule in hand. The others may not need the key.
        waiting = [r for r in rule_ids if self.worklist[r].state.selection.wants_key == key]
        rule_ids = tuple(waiting) or (self.task_in_hand().rule.id,)
        self.hand_back(actor, self.next_change(rule_ids), reason)
        self.record.add(events.ObstaclesFound(wants_key=dict.fromkeys(rule_ids, key)))
        self.defer(actor, rule_ids, reason)
        return None

    def abandon(self, reason: str) -> None:
        change = self.next_change(self.phases.expect_assignment().rule_ids)
        self.hand_back(Actor.INTERLOCK, change, reason)
        self.record.add(events.Note(actor=Actor.INTERLOCK, text=reason, change=change.number))

    def next_change(self, rule_ids: tuple[str, ...], script: Script | None = None) -> Change:
        """Make a change for assigned rules, with the run's next number. Nothing is recorded yet."""
        plan = self.phases.expect_assignment().plan
        number = max(self.record.run.changes, default=0) + 1
        return Change(number, rule_ids, plan, script, self.record.run_id, self.host.boot)

    def hand_back(self, actor: Actor, change: Change, reason: str) -> None:
        """End the assignment, and record its change as abandoned before anything of it ran."""
        self.phases.hand_back()
        transaction.abandon(self.record, change, actor, reason)

    def _rules_without_ready_fix(self) -> tuple[str, ...]:
        """Return the assigned rules, and refuse if any of them has an untried ready fix."""
        rule_ids = self.phases.expect_assignment().rule_ids
        if any(self.worklist[rule_id].ready_fix for rule_id in rule_ids):
            raise RefusalError("There is a fix that has not been tried.")
        return rule_ids
