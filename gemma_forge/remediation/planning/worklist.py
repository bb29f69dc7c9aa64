"""The rules that a run works on, in the order in which their fixes run."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.results import Result
from gemma_forge.record.blame import was_judged
from gemma_forge.record.change import Change, State
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.remediation.planning.batches import Batches
from gemma_forge.remediation.planning.clashes import KeptSettings
from gemma_forge.remediation.planning.order import Order
from gemma_forge.remediation.planning.task import MOST_ATTEMPTS, Task
from gemma_forge.scap.content.names import matches
from gemma_forge.scap.content.origin import RuleOrigin, stig_id_of
from gemma_forge.scap.content.rules import Rule

USUAL_TRIES = 12
NO_TRIES_LEFT = "has had all its tries"
MOST_HARMFUL_TRIES = 3  # each may have been an outage


class Worklist:
    """A `Task` for each rule, and the answers that depend on several rules.

    `run` must have had its first scan. `fixes` holds each rule's ready fixes.
    """

    def __init__(
        self,
        rules: Mapping[str, Rule],
        fixes: Mapping[str, Sequence[Fix]],
        state: HostState,
        run: RunState,
        kept_settings: KeptSettings,
    ) -> None:
        self.kept_settings = kept_settings
        self.order = Order.load()
        self.uses_vendor_fixes = run.options.vendor_fixes
        self._run = run
        options = run.options
        self.tasks = {
            rule.id: Task(
                rule,
                state.rules[rule.id],
                is_selected=rule.id in run.selected,
                fixes=fixes.get(rule.id, ()),
                may_ask_again=bool(options.proposal)
                or (options.approve and options.starts_afresh(rule.id)),
            )
            for rule in sorted(rules.values(), key=lambda rule: self.order.position(rule.id))
        }

    def __getitem__(self, rule_id: str) -> Task:
        return self.tasks[rule_id]

    @property
    def changes(self) -> list[Change]:
        """List this run's changes that have their verdict."""
        return self._run.settled_changes

    @property
    def batches(self) -> Batches:
        return Batches.after(self.changes)

    def selected(self) -> Iterator[Task]:
        return (task for task in self.tasks.values() if task.is_selected)

    def open_rules(self) -> list[str]:
        """List the rules that are still to do, in the order in which their fixes run."""
        return [rule_id for rule_id, task in self.tasks.items() if task.is_open]

    def tries_left(self, task: Task) -> int:
        """Count the scripts and edits that the Worker may still try for a rule."""
        harmful_tries = sum(bool(change.is_try and change.harm) for change in task.own_tries)
        if harmful_tries >= MOST_HARMFUL_TRIES:
            return 0
        return max((self._run.options.tries or USUAL_TRIES) - len(task.own_tries), 0)

    def why_hopeless(self, rule_id: str) -> str | None:
        """Say why the rule can only be deferred, if nothing else is left for it."""
        task = self[rule_id]
        if blocked := task.state.selection.blocked_for_worker:
            return f"has a fix that {blocked}"
        if task.state.proposed and not (task.ready_fix or self._run.options.starts_afresh(rule_id)):
            return "has a proposal, which waits for a person"
        if not task.has_attempts_left:
            return f"has had its {MOST_ATTEMPTS} attempts"
        if not (task.ready_fix or self.tries_left(task)):
            return NO_TRIES_LEFT
        return None

    def for_a_larger_model(self) -> list[str]:
        """List the rules worth a larger model, without those that build on one that is not."""
        worth = {task.rule.id: task for task in self.selected() if task.is_worth_a_larger_model}
        return [r for r, task in worth.items() if task.state.selection.lacks in (None, *worth)]

    def new_outside_selection(self) -> list[str]:
        """List the findings that the run has caused, and that it may not fix."""
        first = self._run.first_results
        failing = (r for r, task in self.tasks.items() if task.result is Result.FAIL)
        return [r for r in failing if not self[r].is_selected and first.get(r) is not Result.FAIL]

    def mended_later(self, change: Change) -> list[str]:
        """List the rules that a change has made fail, and that this run will fix again.

        This holds only for a change of fixes that are known to rewrite whole files.
        """
        if not all(self.order.stage[self.order.position(r)].rewrites for r in change.applied):
            return []
        tasks = (self[rule_id] for rule_id in change.evidence.regressed)
        return [t.rule.id for t in tasks if t.is_selected and t.is_ready and not t.state.is_held]

    def waits_for(self, rule_id: str, selected: Collection[str] = ()) -> list[str]:
        """List the open rules to be tried before this one, apart from the `selected` ones."""
        needs = self.order.needs(rule_id)
        return [
            other
            for other in (self.open_rules() if needs else ())
            if matches(other, needs)
            and other not in (rule_id, *selected)
            and not (self[other].own_failures or self[other].blocked)
            and not matches(rule_id, self.order.needs(other))  # peers do not wait for each other
            and rule_id not in self.builds_on(other)
        ]

    def builds_on_open_rule(self, rule_id: str) -> bool:
        needs = self.builds_on(rule_id)
        return bool(needs) and any(matches(other, needs) for other in self.open_rules())

    def builds_on(self, rule_id: str) -> list[str]:
        """Return globs for the rules without which this one cannot be fixed.

        A rule of DISA's benchmark builds on the content's rules for its requirement.
        """
        if self[rule_id].rule.origin is RuleOrigin.CONTENT:
            return self.order.needs(rule_id, strict=True)
        own = (r for r, task in self.tasks.items() if stig_id_of(rule_id) in task.rule.stig_ids)
        return [other for other in own if other != rule_id]

    def wants_reboot(self, boot: str) -> bool:
        """Tell whether a fix that this run has kept in this boot calls for a reboot."""
        waiting = (change for task in self.tasks.values() if (change := task.fix_for_a_reboot))
        return any((change.run_id, change.boot) == (self._run.id, boot) for change in waiting)

    def why_not_again(self, script: str) -> str | None:
        """Say why the Worker may not run a script: it has failed, or a person declined it."""
        recalled = (change for task in self.selected() for change in task.state.tries)
        for change in (*self.changes, *recalled):
            if not change.script or _commands(change.script.fix) != _commands(script):
                continue
            if change.was_declined:
                return change.verdict.reason
            did_harm = any(change.key in self[r].state.harmful_at_boot for r in self.tasks)
            is_spent = was_judged(change) and not (
                change.state is State.KEPT or change.verdict.helped
            )
            if did_harm or is_spent or change.verdict.left_out:
                is_own = change.run_id == self._run.id
                when = f"change {change.number}" if is_own else f"run {change.run_id}"
                return f"This script already failed, in {when}. Change it."
        return None


def _commands(script: str) -> list[str]:
    """Return a script's lines without comments and indentation, to compare two scripts."""
    return [row for line in script.splitlines() if (row := line.strip()) and row[0] != "#"]
