"""Check the open change, and keep or revert it. An interlock reverts harm without being asked."""

import asyncio
import contextlib
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Never

from gemma_forge import text
from gemma_forge.engine import trial
from gemma_forge.errors import RefusalError
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.change.approval import ApprovalRequest, Approvals
from gemma_forge.remediation.change.transaction import LOST
from gemma_forge.remediation.concurrency import watched
from gemma_forge.remediation.phases import Open, Phases
from gemma_forge.remediation.planning import obstacles
from gemma_forge.remediation.planning.plan import PlannedRule
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.shielding import shielded

_HARM = "The change broke the host."


class LostChangeError(RefusalError):
    """The open change was reverted, because the connection to the host was lost."""

    def __init__(self) -> None:
        super().__init__(f"The change is undone, because {LOST}.")


@dataclass(frozen=True)
class Judging:
    """Takes an open change to its verdict."""

    phases: Phases
    worklist: Worklist
    record: Record
    approvals: Approvals

    @property
    def _is_open(self) -> bool:
        return isinstance(self.phases.current, Open)

    @property
    def may_keep(self) -> bool:
        phase = self.phases.current
        if not isinstance(phase, Open) or phase.transaction.objection:
            return False
        number = phase.transaction.change.number
        return not phase.transaction.overreach or self.approvals.would_ask(number)

    async def examine(self) -> Change:
        """Ask the scanner and the readers of settings about the open change. No service reloads."""
        current = self.phases.expect_open().transaction
        await self.revert_if_lost(current.examine())
        return current.change

    async def load_and_probe(self) -> None:
        """Have the services load the open change, and run the probes."""
        await self.revert_if_lost(self.phases.expect_open().transaction.check())

    async def check_for_harm(self) -> None:
        """Probe the open change, if there still is one, and revert it if it does harm."""
        if self._is_open:
            await self.load_and_probe()
            await self._revert_if_harmful()

    def report(self, actor: Actor) -> Change:
        """Return the change with its evidence so far, and record that `actor` has seen that."""
        change = self.phases.expect_change_to_judge().change
        if self._is_open:
            self._record_check(actor, change)
            self.phases.note_reported()
        return change

    async def watch(self, lock: contextlib.AbstractAsyncContextManager[object]) -> Never:
        while True:
            await asyncio.sleep(trial.WATCH_SECONDS)
            async with lock:
                phase = self.phases.current
                if isinstance(phase, Open):
                    with contextlib.suppress(LostChangeError):
                        await self.revert_if_lost(phase.transaction.look_for_outage())
                        await self._revert_if_harmful()

    async def keep(self, actor: Actor, reason: str, *, is_just_checked: bool) -> Change:
        current, phase = self.phases.expect_change_to_judge(), self.phases.current
        if isinstance(phase, Open) and not (phase.is_reported or current.change.harm):
            raise RefusalError("The change has not been checked. Call check_health.")
        if current.overreach and not current.objection:
            reason = await self._accepted_by_a_person(current.change, current.overreach, reason)
            is_just_checked = False
        if not (is_just_checked or current.objection):
            await self.check_for_harm()  # the host may have failed since the last check
        if current.objection:
            raise RefusalError(f"The change {current.objection}.")
        if not self._is_open:
            raise LostChangeError

        async def commit() -> None:
            await current.keep(actor, reason)
            self.phases.close()

        await self.revert_if_lost(shielded(commit()))
        change = current.change
        said = f"{text.count(len(change.passing), 'rule')} fixed{_pending(change)}: {reason}"
        self.record.add(
            events.ChangeKept(actor=actor, text=said, change=change.number, reason=reason)
        )
        obstacles.note_needs_of_people(self.worklist, self.record, change.evidence.dropped)
        return change

    async def revert(self, actor: Actor, reason: str, state: State = State.REVERTED) -> Change:
        current = self.phases.expect_change_to_judge()
        if self._is_open:
            await shielded(self._restore(actor, reason, state))
        else:
            self.phases.end_account()
            if actor is Actor.AUDITOR:
                current.explain_harm(reason)
        return current.change

    async def revert_if_lost(self, step: Awaitable[None], state: State = State.REVERTED) -> None:
        """Take a step on the open change. If the connection is lost, end the change in `state`.

        The host restores such a change by itself, so it can no longer be kept.
        """
        try:
            await step
        except ConnectionLostError as error:
            phase = self.phases.expect_open()
            if not phase.is_reported:
                phase.transaction.note_lost_connection()
            await self.revert(Actor.INTERLOCK, LOST, state)
            raise LostChangeError from error

    async def _revert_if_harmful(self) -> None:
        change = self.phases.expect_open().transaction.change
        if change.harm:
            self._record_check(Actor.INTERLOCK, change)
            restoring = self._restore(Actor.INTERLOCK, _HARM, State.REVERTED, awaits_account=True)
            await shielded(restoring)

    async def _restore(
        self, actor: Actor, reason: str, state: State, *, awaits_account: bool = False
    ) -> None:
        current = self.phases.expect_open().transaction
        try:
            await current.revert(state, actor, reason)
        finally:  # a restore that fails may still have closed the change, as unrestored
            self.phases.close(awaits_account=awaits_account)
        number = current.change.number
        self.record.add(
            events.ChangeReverted(actor=actor, text=reason, change=number, reason=reason)
        )
        obstacles.note_needs_of_people(self.worklist, self.record, current.change.rule_ids)

    async def _accepted_by_a_person(self, change: Change, overreach: str, reason: str) -> str:
        """Ask a person to keep a change that goes beyond its rule. Return the reason to record."""
        steps = [PlannedRule.of(self.worklist, rule_id) for rule_id in change.applied]
        request = ApprovalRequest(change.plan, steps, (), overreach=overreach)
        asking = self.approvals.overrules(change.number, request)
        if not await watched(asking, self.watch(contextlib.nullcontext())):
            raise RefusalError(f"The change goes beyond its rule: it {overreach}.")
        return f"{reason} (a person accepted that it {overreach})"

    def _record_check(self, actor: Actor, change: Change) -> None:
        scanned = f"{len(change.passing)} of {len(change.applied)} pass{_pending(change)}"
        if change.evidence.regressed:
            scanned += f", but it makes {some(change.evidence.regressed, 3)} fail"
        if change.harm and not change.evidence.results:
            scanned = "not scanned"
        said = f"{scanned}; {change.harm or change.evidence.health}"
        self.record.add(events.Checked(actor=actor, text=said, change=change.number))


def _pending(change: Change) -> str:
    pending, excepted = change.evidence.pending_reboot, change.evidence.excepted
    said = f", {len(pending)} more after a reboot" if pending else ""
    return f"{said}, {len(excepted)} more but for their exceptions" if excepted else said
