"""What can be done in a run, and when it is refused. Who calls decides; this keeps it safe."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Never

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.record import events
from gemma_forge.record.change import Change, Script, State
from gemma_forge.record.enums import Activity, Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import private_files, transaction, trial_host
from gemma_forge.remediation.change.approval import Approvals, No, Proposal, objection
from gemma_forge.remediation.change.diagnosis import Diagnosis, diagnose
from gemma_forge.remediation.change.transaction import LOST, Transaction
from gemma_forge.remediation.concurrency import watched
from gemma_forge.remediation.edits.edit import Edit
from gemma_forge.remediation.planning import obstacles, offers, refusals, site_needs
from gemma_forge.remediation.planning.plan import Step
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.reboot.reboot_round import Reboot
from gemma_forge.remediation.shielding import shielded
from gemma_forge.remediation.target import Target, full_scan
from gemma_forge.remote.channel import ConnectionLostError
from gemma_forge.remote.host import Fact
from gemma_forge.remote.replies import FoundLine
from gemma_forge.site import keys
from gemma_forge.site.site_file import SECRET_KEY

_HARM = "The change broke the host."


class DeclinedError(RefusalError):
    """A person said no, and the selection was handed back."""


class RepeatedScriptError(RefusalError):
    """It has failed before, or a person has declined it."""


class LostChangeError(RefusalError):
    """The open change was restored, because the connection was lost."""


@dataclass
class Draft:
    """The typed edits that have helped so far. The host has none of them between two tries."""

    edits: list[Edit] = field(default_factory=list)
    diagnosis: Diagnosis | None = None  # of the host with these edits


@dataclass(frozen=True)
class Assignment:
    """The rules that the Worker has been handed."""

    rule_ids: tuple[str, ...]
    plan: str
    draft: Draft = field(default_factory=Draft)


class Operations:
    def __init__(
        self,
        worklist: Worklist,
        target: Target,
        record: Record,
        approvals: Approvals,
        *,
        may_reboot: bool = False,
    ) -> None:
        self.worklist = worklist
        self.record = record
        self.assignment: Assignment | None = None
        self.finished = False
        self._target = target
        self._approvals = approvals
        self._may_reboot = may_reboot
        self._transaction: Transaction | None = None
        self._is_harm_unexplained = False

    @property
    def open_change(self) -> Change | None:
        change = self._transaction.change if self._transaction else None
        return change if change and change.state is State.OPEN else None

    @property
    def change_to_judge(self) -> Change | None:
        """The open change, or one that was reverted for its harm and awaits the Auditor's why."""
        if self._transaction and self._is_harm_unexplained:
            return self._transaction.change
        return self.open_change

    @property
    def is_reported(self) -> bool:
        """Tell whether the evidence on `change_to_judge` has been asked for."""
        return bool(self._transaction and self._transaction.is_reported)

    @property
    def may_keep(self) -> bool:
        """Whether `keep` would accept the open change, on the evidence so far."""
        current = self._transaction
        if not (current and self.open_change) or current.objection:
            return False
        return not current.overreach or self._approvals.would_ask(current.change.number)

    @property
    def will_reboot(self) -> bool:
        return self._may_reboot and self.worklist.wants_reboot(self._target.host.boot)

    @property
    def has_a_person(self) -> bool:
        return self.record.run.options.approve

    async def inspect(self, what: Fact, name: str) -> str:
        return private_files.inspected(await self._target.host.inspect(what, name), self._demand)

    async def search(self, path: str, words: str) -> list[FoundLine]:
        return private_files.found(await self._target.host.search(path, words), self._demand)

    @property
    def _demand(self) -> RuleSpec:
        """Return what the selected rules ask for, which decides what is shown of a private file."""
        rule_ids = self.assignment.rule_ids if self.assignment else ()
        return RuleSpec.of_all(self.worklist[rule_id].rule.demand for rule_id in rule_ids)

    async def diagnose(self, task: Task) -> Diagnosis:
        runs = (change.run_for(task.rule.id) for change in task.state.tries if not change.script)
        in_the_way = [effect for run in runs if run for effect in run.overreach]
        return await diagnose(task.rule, self._target, in_the_way)

    def select(self, actor: Actor, names: Sequence[str], plan: str) -> Assignment:
        """Hand the named rules to the Worker. Of a reverted batch, only one part is taken."""
        self._refuse_when_busy()
        worklist = self.worklist
        rule_ids = offers.within_one_part(worklist, offers.resolve(worklist, names))
        refusals.check_selection(worklist, rule_ids)
        self.assignment = Assignment(tuple(rule_ids), plan)
        said = f"{text.count(len(rule_ids), 'rule')} ({text.some(rule_ids, 3)}): {plan}"
        self.record.add(events.Selected(actor=actor, text=said, rules=rule_ids, plan=plan))
        return self.assignment

    def defer(self, actor: Actor, name: str, reason: str) -> list[str]:
        self._refuse_when_busy()
        refusals.check_reason(reason)
        rule_ids = offers.resolve(self.worklist, [name])
        self._defer(actor, rule_ids, reason)
        return rule_ids

    def defer_stuck(self, rule_ids: Sequence[str], reason: str) -> None:
        """Defer rules on which an agent is stuck, so that the run can go on with the rest."""
        self._defer(Actor.INTERLOCK, rule_ids, reason)

    def give_up(self, actor: Actor, reason: str) -> Sequence[str]:
        """Defer the selected rules for this run."""
        rule_ids = self._without_ready_fix()
        refusals.check_reason(reason)
        transaction.abandon(self.record, self._new_change(rule_ids, None), actor, reason)
        self._defer(actor, rule_ids, reason)
        return rule_ids

    def _defer(self, actor: Actor, rule_ids: Sequence[str], reason: str) -> None:
        said = f"{text.some(rule_ids, 3)}: {reason}"
        self.record.add(events.Deferred(actor=actor, text=said, rules=rule_ids, reason=reason))
        obstacles.note_lacks(self.worklist, self.record, rule_ids)

    async def finish(self, actor: Actor, summary: str) -> None:
        self._refuse_when_busy()
        refusals.check_all_tried(self.worklist)
        was_open, event = self.worklist.open_rules(), "The whole profile was scanned"
        if self.will_reboot:
            event = "The host was rebooted"
            with self.record.timed(Activity.REBOOTS):
                await Reboot(self._target.host, self._target.prober, self.record).carry_out()
        await self.full_scan()
        await obstacles.note_offenders(self.worklist, self._target.scanner, self.record)
        if reopened := [r for r in self.worklist.open_rules() if r not in was_open]:
            raise RefusalError(f"{event}, and these fail: {text.some(reopened, 3)}.")
        self.finished = True
        self.record.add(events.WorkStopped(actor=actor, text=summary))

    async def full_scan(self) -> None:
        """Skipped when nothing has run on the host since the last one."""
        if self.record.state.unscanned:
            host = self._target.host
            await full_scan(host, self._target.scanner, self.record)
            await site_needs.note_unlisted_accounts(self.worklist.selected(), host, self.record)

    async def apply_vendor_fix(self, actor: Actor) -> Change:
        worklist, assignment = self.worklist, self.ready_assignment()
        if not worklist.uses_vendor_fixes:
            raise RefusalError("Vendor fixes are turned off for this run.")
        ready = {r: fix for r in assignment.rule_ids if (fix := worklist[r].ready_fix)}
        if not ready:
            raise RefusalError("The vendor fix is missing, or was already tried on this host.")
        fixes = await self._approved(tuple(ready.values()), None)
        change = replace(self._new_change(tuple(ready), None), fixes=fixes)
        return await self._apply(actor, _by_source(fixes), change)

    async def apply_script(self, actor: Actor, script: Script) -> Change:
        assignment = self.ready_assignment()
        for rule_id in assignment.rule_ids:
            refusals.check_tries_left(self.worklist, rule_id)
        if why := objection(script.fix):
            raise RefusalError(why)
        if why := self.worklist.why_not_again(script.fix):
            raise RepeatedScriptError(why)
        proposed = Fix(assignment.rule_ids, script.fix, FixSource.MODEL)
        [fix] = await self._approved((proposed,), script)
        if fix != proposed:
            script = replace(script, fix=fix.script, is_typed=False, is_edited=True)
        change = replace(self._new_change(assignment.rule_ids, script), fixes=(fix,))
        said = f"{'a try' if script.is_try else 'a script'}: {script.summary}"
        change = await self._apply(actor, said, change)
        if change.state is State.FAILED:
            self.assignment = assignment
        return change

    async def examine(self) -> Change:
        """Ask the scanner and the readers about the open try, with no service touched."""
        current = self._open_transaction()
        await self._connected(current.examine())
        return current.change

    async def check_try(self) -> Change:
        """Load and probe the open try. The caller takes it back at once if it does harm."""
        current = self._open_transaction()
        await self._connected(current.check())
        current.is_reported = True
        self._record_check(Actor.WORKER, current.change)
        return current.change

    async def take_try_back(self, assignment: Assignment, reason: str, *, helped: bool) -> Change:
        """Revert the open try, and leave the Worker its rules."""
        if helped:
            self._open_transaction().note_that_it_helped()
        change = await self.revert(Actor.WORKER, reason, State.FAILED)
        self.assignment = assignment
        return change

    def explain(self, why: str) -> None:
        """Record the Worker's account of its last failure."""
        tried = self.worklist[self.ready_assignment().rule_ids[0]].own_tries
        if not tried or tried[-1].verdict.explanation:
            raise RefusalError("No failure waits for an explanation.")
        transaction.explain(self.record, tried[-1], " ".join(why.split()))

    def ask_site(self, actor: Actor, key: str, why: str) -> str | None:
        """Return the site's value. Without one, the selected rules wait for it."""
        rule_ids, key = self._without_ready_fix(), key.strip("` ").lower()
        rules = [self.worklist[rule_id].rule for rule_id in rule_ids]
        known = [*keys.by_name(), *(f"values.{name}" for rule in rules for name in rule.values)]
        if key not in known:
            raise RefusalError(f"The site file has no such key. Name one of: {', '.join(known)}.")
        if (value := self.record.state.site.facts.get(key)) is not None and key != SECRET_KEY:
            return value
        reason = f"needs `{key}` in the site file: {text.shorten(why, 80)}"
        transaction.abandon(self.record, self._new_change(rule_ids, None), actor, reason)
        self.record.add(events.ObstaclesFound(wants_key=dict.fromkeys(rule_ids, key)))
        self._defer(actor, rule_ids, reason)
        return None

    async def check(self, actor: Actor, *, at_once: bool = False) -> Change:
        """Return the change with its evidence. `at_once`: it was applied just now."""
        current = self._transaction_to_judge()
        if self.open_change and not at_once:
            await self._guarded(current.check())
        if self.open_change:
            self._record_check(actor, current.change)
        current.is_reported = True
        return current.change

    async def watch(self, lock: contextlib.AbstractAsyncContextManager[object]) -> Never:
        """Keep asking the app while a change is open. `lock` keeps other operations out."""
        while True:
            await asyncio.sleep(trial_host.WATCH_SECONDS)
            async with lock:
                if self._transaction and self.open_change:
                    with contextlib.suppress(LostChangeError):
                        await self._guarded(self._transaction.look_for_outage())

    async def _guarded(self, step: Coroutine[object, object, None]) -> None:
        """Take a step that probes the open change, and revert the change if it does harm."""
        await self._connected(step)
        if (change := self.open_change) and change.harm:
            self._record_check(Actor.INTERLOCK, change)
            self._is_harm_unexplained = True
            await self._revert(Actor.INTERLOCK, _HARM, State.REVERTED)

    def _record_check(self, actor: Actor, change: Change) -> None:
        passing = f"{len(change.passing)} of {len(change.applied)} pass{_pending(change)}"
        if change.evidence.regressed:
            passing += f", but it makes {text.some(change.evidence.regressed, 3)} fail"
        passing = passing if change.evidence.results or not change.harm else "not scanned"
        said = f"{passing}; {change.harm or change.evidence.health}"
        self.record.add(events.Checked(actor=actor, text=said, change=change.number))

    async def keep(self, actor: Actor, reason: str, *, at_once: bool = False) -> Change:
        """Keep the open change, if the evidence allows it. `at_once`: it was checked just now."""
        current = self._transaction_to_judge()
        if not (current.is_reported or current.change.harm):
            raise RefusalError("The change has not been checked. Call check_health.")
        if not current.objection and current.overreach:
            reason = await self._overruled(current.change, current.overreach, reason)
        took_time = not at_once or current.overreach
        if took_time and self.open_change and not current.objection:  # it may have failed since
            await self._guarded(current.check())
        if current.objection:
            raise RefusalError(f"The change {current.objection}.")
        if not self.open_change:
            raise LostChangeError(f"The change is undone, because {LOST}.")
        await self._connected(shielded(current.keep(actor, reason)))
        change = current.change
        said = f"{text.count(len(change.passing), 'rule')} fixed{_pending(change)}: {reason}"
        self.record.add(
            events.ChangeKept(actor=actor, text=said, change=change.number, reason=reason)
        )
        obstacles.note_needs_of_people(self.worklist, self.record, change.evidence.dropped)
        return change

    async def revert(self, actor: Actor, reason: str, state: State = State.REVERTED) -> Change:
        """Restore the host. If an interlock has done that already, only record the reason."""
        current = self._transaction_to_judge()
        self._is_harm_unexplained = False
        if self.open_change:
            await self._revert(actor, reason, state)
        elif actor is Actor.AUDITOR:
            current.explain_harm(reason)
        return current.change

    async def _revert(self, actor: Actor, reason: str, state: State) -> None:
        current = self._open_transaction()

        async def revert() -> None:
            await current.revert(state, actor, reason)
            number = current.change.number
            self.record.add(
                events.ChangeReverted(actor=actor, text=reason, change=number, reason=reason)
            )
            obstacles.note_needs_of_people(self.worklist, self.record, current.change.rule_ids)

        await shielded(revert())

    def abandon(self, reason: str) -> None:
        change = self._new_change(self.ready_assignment().rule_ids, None)
        transaction.abandon(self.record, change, Actor.INTERLOCK, reason)
        self.record.add(events.Note(actor=Actor.INTERLOCK, text=reason, change=change.number))

    async def _apply(self, actor: Actor, said: str, change: Change) -> Change:
        for fix in change.fixes:
            if clash := self.worklist.kept_settings.clash_with(fix.script):
                self.record.warn(f"about the fix of {text.some(fix.rule_ids, 2)}: {clash}.")
        current = Transaction(change, self.worklist, self._target, self.record)
        self._transaction, self._is_harm_unexplained = current, False
        self.record.add(
            events.Applied(actor=actor, text=said, change=change.number, script=change.script)
        )
        with contextlib.suppress(LostChangeError):
            await self._connected(
                current.apply(), State.FAILED if change.script else State.REVERTED
            )
            if status := current.script_status:
                why = f"the script's exit status was {status}"
                await self.revert(Actor.INTERLOCK, why, State.FAILED)
            elif not change.is_try:  # no harm may wait for a model to ask
                await self._guarded(current.check())
        return current.change

    async def _approved(self, fixes: tuple[Fix, ...], script: Script | None) -> tuple[Fix, ...]:
        assignment = self.ready_assignment()
        steps = [Step.of(self.worklist, r) for fix in fixes for r in fix.rule_ids]
        proposal = Proposal(assignment.plan, steps, fixes, script.summary if script else "")
        if not isinstance(answer := await self._approvals.decide(proposal), No):
            return answer
        change, said = self._new_change(answer.rule_ids, script), str(answer)
        transaction.abandon(self.record, change, Actor.PERSON, said)
        self.record.add(events.PersonAnswered(actor=Actor.PERSON, text=said, change=change.number))
        raise DeclinedError(said)

    async def _overruled(self, change: Change, overreach: str, reason: str) -> str:
        """Ask a person to keep the change all the same, and return the reason to record."""
        steps = [Step.of(self.worklist, rule_id) for rule_id in change.applied]
        proposal = Proposal(change.plan, steps, (), overreach=overreach)
        asking = self._approvals.overrules(change.number, proposal)
        if not await watched(asking, self.watch(contextlib.nullcontext())):
            raise RefusalError(f"The change goes beyond its rule: it {overreach}.")
        return f"{reason} (a person accepted that it {overreach})"

    async def _connected(
        self, step: Coroutine[object, object, None], state: State = State.REVERTED
    ) -> None:
        """A change that loses the connection is over: the host restores it unasked."""
        try:
            await step
        except ConnectionLostError as error:
            if self.open_change:
                self._open_transaction().note_lost_connection()
            await self.revert(Actor.INTERLOCK, LOST, state)
            raise LostChangeError(f"The change is undone, because {LOST}.") from error

    def _new_change(self, rule_ids: tuple[str, ...], script: Script | None) -> Change:
        """Make the run's next change, and end the assignment."""
        plan, self.assignment = self.ready_assignment().plan, None
        number = max(self.record.run.changes, default=0) + 1
        return Change(number, rule_ids, plan, script, self.record.run_id, self._target.host.boot)

    def _open_transaction(self) -> Transaction:
        if not self._transaction or not self.open_change:
            raise RefusalError("No change is open.")
        return self._transaction

    def _transaction_to_judge(self) -> Transaction:
        if not self._transaction or not self.change_to_judge:
            raise RefusalError("No change is open.")
        return self._transaction

    def ready_assignment(self) -> Assignment:
        if not self.assignment:
            raise RefusalError("No rules are selected, or their change is already applied.")
        return self.assignment

    def _without_ready_fix(self) -> tuple[str, ...]:
        rule_ids = self.ready_assignment().rule_ids
        if any(self.worklist[rule_id].ready_fix for rule_id in rule_ids):
            raise RefusalError("There is a fix that has not been tried.")
        return rule_ids

    def _refuse_when_busy(self) -> None:
        if self.assignment or self.open_change or self.finished:
            raise RefusalError("Your turn is over.")


def _by_source(fixes: Sequence[Fix]) -> str:
    """Count ready fixes by source, as in "vendor fixes for 3 rules and site's fixes for 1 rule"."""
    counts = Counter({FixSource.VENDOR: 0, FixSource.PROVED: 0})  # these are named first
    counts.update(FixSource.VENDOR if f.source is FixSource.EDITED else f.source for f in fixes)
    return " and ".join(
        f"{source.plural} for {text.count(n, 'rule')}" for source, n in counts.items() if n
    )


def _pending(change: Change) -> str:
    return (
        f", {len(change.evidence.pending_reboot)} more after a reboot"
        if change.evidence.pending_reboot
        else ""
    )
