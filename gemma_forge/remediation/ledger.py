"""Every rule's standing and every change of this run, and what follows from each verdict."""

from collections.abc import Collection, Mapping

from gemma_forge.record.events import Actor
from gemma_forge.remediation.change import Change, ReadyFix, State
from gemma_forge.remediation.order import Order, matches
from gemma_forge.remediation.scope import Scope
from gemma_forge.remediation.standing import Standing
from gemma_forge.remediation.waivers import Waiver
from gemma_forge.scap.content import Rule
from gemma_forge.scap.results import Result, Results


class Ledger:
    def __init__(
        self,
        rules: Mapping[str, Rule],
        results: Results,
        scope: Scope,
        *,
        vendor_fixes: bool = True,
    ) -> None:
        self.order = Order.load()
        self.uses_vendor_fixes = vendor_fixes
        self.standings = {
            rule.id: Standing(
                rule,
                results[rule.id],
                in_scope=scope.holds(rule.id, rule.stig_ids, rule.severity),
                fixes=[ReadyFix(rule.vendor_fix)]
                if vendor_fixes and rule.vendor_fix is not None
                else [],
                needs_person=self.order.why_a_person(rule.id),
            )
            for rule in sorted(rules.values(), key=lambda rule: self.order.position(rule.id))
        }
        self.changes: list[Change] = []
        self.parts: dict[str, list[str]] = {}  # of reverted batches, by name
        self.suspects: set[str] = set()  # rules in those parts, one of which did harm
        self.failed_scripts: dict[str, str] = {}  # and when
        self.declined_scripts: dict[str, str] = {}  # and why
        self.observe(results)

    def __getitem__(self, rule_id: str) -> Standing:
        return self.standings[rule_id]

    def results(self) -> Results:
        return {rule_id: standing.result for rule_id, standing in self.standings.items()}

    def findings(self) -> int:
        return sum(s.in_scope and s.result is Result.FAIL for s in self.standings.values())

    def new_outside_scope(self, first: Results) -> list[str]:
        """Findings that the run brought about, and that it may not fix."""
        failing = (r for r, s in self.standings.items() if s.result is Result.FAIL)
        return [r for r in failing if not self[r].in_scope and first.get(r) is not Result.FAIL]

    def open_rules(self) -> list[str]:
        """In the order that their fixes run."""
        return [rule_id for rule_id, standing in self.standings.items() if standing.is_open]

    def waits_for(self, rule_id: str, selected: Collection[str] = ()) -> list[str]:
        needs = self.order.needs(rule_id)
        return [
            other
            for other in (self.open_rules() if needs else ())
            if matches(other, needs)
            and other not in (rule_id, *selected)
            and not (self[other].own_failures or self[other].blocked)
            and not matches(rule_id, self.order.needs(other))  # peers do not wait for each other
        ]

    def builds_on_open_rule(self, rule_id: str) -> bool:
        needs = self.order.needs(rule_id, strict=True)
        return bool(needs) and any(matches(other, needs) for other in self.open_rules())

    def defer(self, rule_id: str, reason: str) -> None:
        self[rule_id].deferred = reason
        self._stays_open(rule_id)

    def waive(self, waivers: Mapping[str, Waiver]) -> None:
        for rule_id in waivers.keys() & self.standings.keys():
            self[rule_id].waiver = waivers[rule_id]
            if self[rule_id].result is Result.FAIL:
                self._stays_open(rule_id)

    def _stays_open(self, rule_id: str) -> None:
        for other in self.open_rules():
            if matches(rule_id, self.order.needs(other, strict=True)):
                self[other].lacks = rule_id

    def observe(self, results: Results) -> None:
        for rule_id in results.keys() & self.standings.keys():
            standing = self[rule_id]
            if standing.result is Result.PASS and results[rule_id] is Result.FAIL:
                self._relapse(standing)
            standing.result = results[rule_id]
            standing.was_finding |= standing.in_scope and standing.result is Result.FAIL

    def _relapse(self, standing: Standing) -> None:
        """A fix that a later one undid gets one more try, since their order may be all it is."""
        if not (kept := standing.kept_by):
            return
        for change in reversed(self.changes[kept.number :]):
            files = change.differences.files if change.differences else ()
            undid = standing.rule.id in change.regressed or set(standing.touched) & set(files)
            if change.state is State.KEPT and undid:
                if not standing.undone_by and (run := kept.runs.get(standing.rule.id)):
                    standing.spent.discard(run.script)
                standing.undone_by = change
                return

    def settle(self, change: Change) -> None:
        """Take in a change that has its verdict."""
        self.changes.append(change)
        for rule_id in change.rule_ids:
            self[rule_id].attempts.append(change)
        if change.actor is Actor.PERSON and change.state is State.ABANDONED:
            self._decline(change)
        self._note_remains(change)
        if not change.was_judged:
            return
        self._split(change)
        kept = change.effective if change.state is State.KEPT else []
        if kept:
            self.observe(change.results)
        for rule_id in (r for r in change.rule_ids if r not in change.unblamed):
            self.spend(rule_id, change, f"change {change.number}")
            if rule_id in kept:
                self[rule_id].kept_by = change
                self[rule_id].pending_reboot = rule_id in change.pending_reboot
            else:
                self[rule_id].own_failures += 1

    def _note_remains(self, change: Change) -> None:
        """A rule that passes only by a change that was not kept is not fixed."""
        for rule_id, standing in self.standings.items():
            earlier = standing.remains_of
            if change.state is State.KEPT:
                # Unless a leftover is known, any kept change may be what makes it pass.
                if rule_id in change.effective or not (earlier and earlier.partly_remains):
                    standing.remains_of = None
            elif change.runs and standing.result is Result.FAIL and change.may_have_closed(rule_id):
                standing.remains_of = earlier if earlier and earlier.partly_remains else change

    def _decline(self, change: Change) -> None:
        """Nobody is asked the same thing twice."""
        if change.script:
            self.declined_scripts[change.script.fix.strip()] = change.reason
            return
        for standing in (self[rule_id] for rule_id in change.rule_ids):
            standing.fixes.clear()
            standing.needs_person = f"has a fix that is not wanted. {change.reason}"

    def spend(self, rule_id: str, change: Change, when: str) -> None:
        """The rule's fix in this change has had its try, also if it was kept."""
        standing = self[rule_id]
        if run := change.run_for(rule_id):
            standing.spent.add(run.script)
            standing.needs_person = standing.needs_person or self.order.why_a_person(
                rule_id, run.output
            )
            if change.script and change.state is not State.KEPT:
                self.failed_scripts[run.script.strip()] = when

    def rebooted(self, boot: str) -> None:
        """Nothing that was kept before this boot still waits for one."""
        for standing in self.standings.values():
            if standing.kept_by and standing.kept_by.boot != boot:
                standing.pending_reboot = False

    def wants_reboot(self, boot: str) -> bool:
        """Also for a rule that passes on its files alone, while the kernel has yet to read them."""
        return any(
            s.kept_by and s.kept_by.boot == boot and s.rule.fix_needs_reboot
            for s in self.standings.values()
        )

    def take_back(self, change: Change) -> None:
        for standing in (self[rule_id] for rule_id in change.rule_ids):
            if standing.kept_by is change:
                standing.kept_by, standing.pending_reboot = None, False
                standing.remains_of = change if change.partly_remains else None

    def _split(self, change: Change) -> None:
        """Once the harmful fix is known the others go together; until then, in halves."""
        left, name = change.unblamed, f"change{change.number}"
        older = {n: [r for r in part if r not in change.rule_ids] for n, part in self.parts.items()}
        self.suspects -= set(change.rule_ids)
        if change.culprit:
            parts = {f"{name}_rest": [*left, *(r for part in older.values() for r in part)]}
            self.suspects.clear()
        else:
            middle = len(left) // 2
            parts = {f"{name}_part_a": left[:middle], f"{name}_part_b": left[middle:], **older}
            self.suspects |= set(left if change.harm else ())
        self.parts = {name: part for name, part in parts.items() if part}
