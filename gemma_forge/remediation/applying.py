"""Get fixes approved and rehearsed, and apply them to the host as one change."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.change import Change, Script, State
from gemma_forge.record.enums import Actor
from gemma_forge.record.outcome import PROPOSED
from gemma_forge.record.proposal import Proposal
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import transaction
from gemma_forge.remediation.change.approval import ApprovalRequest, Approvals, No
from gemma_forge.remediation.change.transaction import Transaction
from gemma_forge.remediation.judging import Judging, LostChangeError
from gemma_forge.remediation.phases import Phases
from gemma_forge.remediation.planning.plan import PlannedRule
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.rehearsing.rehearser import Rehearser
from gemma_forge.remediation.selection import Selector
from gemma_forge.remediation.target import Target


class DeclinedError(RefusalError):
    """A person said no to the fixes, and the assignment has ended."""


@dataclass(frozen=True)
class Applying:
    """Turns an assignment into an open change."""

    phases: Phases
    worklist: Worklist
    target: Target
    record: Record
    approvals: Approvals
    selection: Selector
    judging: Judging
    rehearser: Rehearser | None  # None under --no-rehearsal

    async def apply_ready_fixes(self, actor: Actor) -> Change:
        """Apply the next untried ready fix of each assigned rule that has one.

        If all of them fail on the twin, the change is returned as left out and the assignment ends.
        """
        worklist, assignment = self.worklist, self.phases.expect_assignment()
        if not worklist.uses_vendor_fixes:
            raise RefusalError("Vendor fixes are turned off for this run.")
        ready = {r: fix for r in assignment.rule_ids if (fix := worklist[r].ready_fix)}
        if not ready:
            raise RefusalError("The vendor fix is missing, or was already tried on this host.")
        approved = await self._approved(tuple(ready.values()), None)
        cleared = await self._cleared(approved)
        fixes = cleared or approved
        rule_ids = tuple(rule_id for fix in fixes for rule_id in fix.rule_ids)
        change = replace(self.selection.next_change(rule_ids), fixes=fixes)
        if not cleared:
            self.phases.hand_back()
            return self._leave_out(change)
        return await self._apply(actor, _by_source(fixes), change)

    async def apply_script(self, script: Script) -> Change:
        """Apply the Worker's script for all the assigned rules.

        One that fails on the twin is returned as left out, and the assignment goes on. One that
        becomes a proposal is not applied either, and its rules are deferred.
        """
        rule_ids = self.phases.expect_assignment().rule_ids
        proposed = Fix(rule_ids, script.fix, FixSource.MODEL)
        [fix] = await self._approved((proposed,), script)
        if fix != proposed:
            script = replace(script, fix=fix.script, is_typed=False, is_edited=True)
        change = replace(self.selection.next_change(rule_ids, script), fixes=(fix,))
        if self.rehearser and (proposal := await self.rehearser.rehearse_script(fix)):
            return self._propose(change, script, proposal)
        if not await self._cleared([fix]):
            return self._leave_out(change)
        said = f"{'a try' if script.is_try else 'a script'}: {script.summary}"
        return await self._apply(Actor.WORKER, said, change)

    async def _cleared(self, fixes: Sequence[Fix]) -> tuple[Fix, ...]:
        """Return those of the fixes that a rehearsal does not keep from the host."""
        return await self.rehearser.cleared(fixes) if self.rehearser else tuple(fixes)

    def _leave_out(self, change: Change) -> Change:
        """Record a change of which every fix has failed on the twin."""
        assert self.rehearser
        found = self.rehearser.left_out(change.fixes[0])
        assert found
        evidence = replace(change.evidence, overreach=found.overreach)
        return transaction.leave_out(self.record, replace(change, evidence=evidence), found.reason)

    def _propose(self, change: Change, script: Script, proposal: Proposal) -> Change:
        """Record a proposal, and end the assignment."""
        self.phases.hand_back()
        change = transaction.propose(self.record, change, proposal)
        self.selection.defer(Actor.WORKER, change.rule_ids, f"{PROPOSED}: {script.summary}")
        return change

    async def _approved(self, fixes: tuple[Fix, ...], script: Script | None) -> tuple[Fix, ...]:
        """Return the fixes to run. Under `--approve`, a person may edit or decline them first."""
        plan = self.phases.expect_assignment().plan
        steps = [PlannedRule.of(self.worklist, r) for fix in fixes for r in fix.rule_ids]
        request = ApprovalRequest(plan, steps, fixes, script.summary if script else "")
        answer = await self.approvals.decide(request)
        if not isinstance(answer, No):
            return answer
        change, said = self.selection.next_change(answer.rule_ids, script), str(answer)
        self.selection.hand_back(Actor.PERSON, change, said)
        self.record.add(events.PersonAnswered(actor=Actor.PERSON, text=said, change=change.number))
        raise DeclinedError(said)

    async def _apply(self, actor: Actor, said: str, change: Change) -> Change:
        """Open the change and run its fixes. If they fail or do harm, it is reverted at once."""
        for fix in change.fixes:
            if clash := self.worklist.kept_settings.clash_with(fix.script):
                self.record.warn(f"about the fix of {some(fix.rule_ids, 2)}: {clash}.")
        current = Transaction(change, self.worklist, self.target, self.record)
        self.phases.open(current)
        self.record.add(
            events.Applied(
                actor=actor,
                text=said,
                change=change.number,
                script=change.script,
                watchdog_seconds=self.target.host.settings.watchdog_seconds,
            )
        )
        state_if_lost = State.FAILED if change.script else State.REVERTED
        with contextlib.suppress(LostChangeError):  # the returned change says so
            await self.judging.revert_if_lost(current.apply(), state_if_lost)
            if status := current.script_status:
                why = f"the script's exit status was {status}"
                await self.judging.revert(Actor.INTERLOCK, why, State.FAILED)
            elif not change.is_try:  # check now, so that no harm lasts until a model asks
                await self.judging.check_for_harm()
        return current.change


def _by_source(fixes: Sequence[Fix]) -> str:
    """Count ready fixes by source, as in "vendor fixes for 3 rules and site's fixes for 1 rule"."""
    counts = Counter({FixSource.VENDOR: 0, FixSource.PROVED: 0})  # these are named first
    counts.update(FixSource.VENDOR if f.source is FixSource.EDITED else f.source for f in fixes)
    return " and ".join(
        f"{source.plural} for {text.count(n, 'rule')}" for source, n in counts.items() if n
    )
