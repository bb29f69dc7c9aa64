"""Set the state of a change: at its verdict, after a reboot, or after a crash. Record an undo.

No other module sets it. A person's undo leaves the change `KEPT`, because only some of its fixes
may go: it is recorded by rule, as an `Undone` event.
"""

from collections.abc import Awaitable, Collection, Iterable, Sequence
from dataclasses import replace

from gemma_forge import text
from gemma_forge.engine.inputs import TrialHost
from gemma_forge.engine.trial import Trial
from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.protocol.messages.changes import ChangeMetadata, KeepChange, KeptFix
from gemma_forge.protocol.messages.undo import Kept, ListKept
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.change import Change, State
from gemma_forge.record.enums import Activity, Actor
from gemma_forge.record.outcome import PROPOSED
from gemma_forge.record.proposal import Proposal
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import notices, trial_evidence, trial_inputs
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.target import Target
from gemma_forge.remote import restoring

LOST = "the connection to the host was lost"


def kept_numbers(on_host: Iterable[Kept], run_id: str) -> set[int]:
    """Return the numbers of the run's changes that the host still has. It knows that best."""
    return {fix.change for k in on_host if k.label.run_id == run_id for fix in k.label.fixes}


def _save(record: Record, change: Change) -> Change:
    record.add(events.ChangeSaved(change=change))
    return change


def _leaving(change: Change, paths: Sequence[str]) -> Change:
    """Return the change with the files in which its restore had to leave some of its work."""
    return replace(change, verdict=replace(change.verdict, left_in_place=tuple(paths)))


class Transaction:
    """Takes one change through its trial, and then keeps it, or restores the host and probes it.

    After each step, `change` has the evidence so far, and so does the record.
    """

    def __init__(
        self,
        change: Change,
        worklist: Worklist,
        target: Target,
        record: Record,
    ) -> None:
        self.change = change
        scanner = trial_inputs.WorklistScanner(target.scanner, worklist)
        self._trial = Trial(
            TrialHost(target.host, scanner, target.prober, self._restore),
            trial_inputs.for_change(change, worklist, record, target.host.settings.fix_seconds),
            trial_inputs.RecordingListener(record),
        )
        self._left_in_place: list[str] = []  # files that its restores left, as others edited them
        self._host = target.host
        self._record = record

    @property
    def script_status(self) -> int:
        return self._trial.evidence.script_status

    @property
    def objection(self) -> str | None:
        return self._trial.evidence.objection

    @property
    def overreach(self) -> str | None:
        return self._trial.evidence.overreach

    async def apply(self) -> None:
        _save(self._record, self.change)
        await self._learn_from(self._trial.apply())

    async def examine(self) -> None:
        await self._learn_from(self._trial.examine())

    async def check(self) -> None:
        await self._learn_from(self._trial.check())

    async def look_for_outage(self) -> None:
        """Probe only the app. If it is down, that becomes the change's harm."""
        await self._trial.look_for_outage()
        if self._trial.has_outage:
            await self.check()

    async def _learn_from(self, step: Awaitable[None]) -> None:
        try:
            await step
        finally:
            self.change = replace(
                self.change, evidence=trial_evidence.for_record(self._trial.evidence)
            )
        _save(self._record, self.change)

    def note_that_it_helped(self) -> None:
        """Mark a try that was not enough as a step that the next one builds on."""
        self.change = replace(self.change, verdict=replace(self.change.verdict, helped=True))

    async def keep(self, actor: Actor, reason: str) -> None:
        """Have the host keep the change.

        The verdict is recorded first, so that after a crash a resumed run can tell whose it was.
        """
        host, run_id = self._host, self._record.run_id
        self.change = _save(self._record, self.change.judged(State.OPEN, actor, reason))
        try:
            with self._record.timed(Activity.CHECKPOINTS):
                label = ChangeMetadata(run_id, host.boot, self.change.kept_fixes())
                await host.ask(KeepChange([label]))
        except ConnectionLostError:
            await self._restore()
            if self.change.number not in kept_numbers(await host.ask(ListKept()), run_id):
                raise
        self._close(State.KEPT, actor, reason)

    def note_lost_connection(self) -> None:
        """Count a lost connection as the change's harm, if any of its fixes has run."""
        if self.change.evidence.runs:
            self.change = replace(self.change, evidence=replace(self.change.evidence, fault=LOST))

    async def revert(self, state: State, actor: Actor, reason: str) -> None:
        """Restore the host, and close the change in `state`.

        If the restore or a probe fails, the change is closed as unrestored, and a person is needed.
        """
        try:
            health = await self._trial.restore()
            verdict = replace(self.change.verdict, health_after=health)
            self.change = replace(self.change, verdict=verdict)
            if health.failed:
                raise HostNeedsPersonError(
                    f"Change {self.change.number} was reverted, but these probes still fail: "
                    f"{health}.",
                    "Look at the host now. The run's record has the change's scripts.",
                )
        except HostNeedsPersonError:
            self._close(State.UNRESTORED, actor, reason)
            raise
        self._close(state, actor, reason)

    def explain_harm(self, why: str) -> None:
        """Record the Auditor's account of the harm for which an interlock has reverted it."""
        verdict = replace(self.change.verdict, auditors_reason=why)
        self.change = _save(self._record, replace(self.change, verdict=verdict))
        self._record.add(events.Note(actor=Actor.AUDITOR, text=why, change=self.change.number))

    async def _restore(self) -> None:
        """Go back to the checkpoint, waiting for the host if need be, and record what it says."""
        host, record = self._host, self._record

        def say(words: str) -> None:
            record.add(events.Note(actor=Actor.INTERLOCK, text=words))

        try:
            with record.timed(Activity.RESTORES):
                await restoring.restore_when_reachable(host, say)
        finally:
            told = await notices.tell(host, record)
            self._left_in_place += [notice.path for notice in told if notice.left]
        if host.boot != record.state.boot:
            record.add(events.Booted(boot=host.boot))

    def _close(self, state: State, actor: Actor, reason: str) -> None:
        self.change = self.change.judged(state, actor, reason)
        self.change = _save(self._record, _leaving(self.change, self._left_in_place))


def abandon(record: Record, change: Change, actor: Actor, reason: str) -> None:
    """Record a change that was given up before any of it ran."""
    _save(record, change.judged(State.ABANDONED, actor, reason))


def leave_out(record: Record, change: Change, reason: str) -> Change:
    """Record a change that a rehearsal has kept from the host."""
    change = change.judged(State.ABANDONED, Actor.INTERLOCK, reason)
    change = _save(record, replace(change, verdict=replace(change.verdict, left_out=True)))
    said = f"Change {change.number} failed on the twin, and is left out."
    record.add(events.Note(actor=Actor.INTERLOCK, text=said, change=change.number))
    return change


def propose(record: Record, change: Change, proposal: Proposal) -> Change:
    """Record a change that passed on the twin, and is left to a person."""
    proposed = replace(change, proposal=proposal)
    return _save(record, proposed.judged(State.ABANDONED, Actor.WORKER, PROPOSED))


def note_that_it_helped(record: Record, change: Change) -> Change:
    """Record that the next try builds on a change which was left out."""
    return _save(record, replace(change, verdict=replace(change.verdict, helped=True)))


def explain(record: Record, change: Change, why: str) -> None:
    """Record the Worker's explanation of why its script failed."""
    _save(record, replace(change, verdict=replace(change.verdict, explanation=why)))
    record.add(events.Note(actor=Actor.WORKER, text=why, change=change.number))


def fail_reboot(
    record: Record, numbers: Collection[int], fault: str, left: Sequence[str], *, restored: bool
) -> None:
    """Record that these changes were rolled back, because the host did not work after a reboot."""
    state = State.UNDONE if restored else State.UNRESTORED
    reason = f"the host did not work after the reboot: {fault}"
    for change in [change for change in record.run.changes.values() if change.number in numbers]:
        _save(record, _leaving(change.judged(state, Actor.INTERLOCK, reason), left))


def blame(record: Record, fixes: Sequence[KeptFix], fault: str) -> None:
    """Record that the host is without these fixes, since the first made it fail a reboot."""
    for fix in fixes:
        cause = fault
        if fix is not fixes[0]:
            cause += f" (it builds on the fix of {fixes[0].rule_ids[0]}, which is the cause)"
        _record_removal(record, fix, cause, is_cause=True)


def lose(record: Record, fixes: Sequence[KeptFix], fault: str) -> None:
    """Record that these fixes were rolled back with a failed reboot, through no fault of theirs."""
    for fix in fixes:
        _record_removal(record, fix, fault, is_cause=False)


def _record_removal(record: Record, fix: KeptFix, fault: str, *, is_cause: bool) -> None:
    record.add(
        events.HarmTraced(
            actor=Actor.INTERLOCK,
            text=f"the fix of {some(fix.rule_ids, 3)}: after the reboot, {fault}",
            change=fix.change,
            rules=fix.rule_ids,
            fault=fault,
            is_cause=is_cause,
        )
    )


def mark_undone(record: Record, run_id: str, rule_ids: Sequence[str]) -> None:
    """Record that a person has undone a run's fixes for these rules."""
    said = f"{text.count(len(rule_ids), 'rule')} of run {run_id}: {some(rule_ids, 6)}"
    record.add(events.Undone(text=said, run=run_id, rules=rule_ids))


def settle_open_changes(record: Record, on_host: Sequence[Kept]) -> None:
    """Close the changes that crashed runs left open in the record.

    The host has been claimed since, so it has either kept or restored each of them.
    """
    for change in [change for change in record.state.changes() if change.state is State.OPEN]:
        if change.number in kept_numbers(on_host, change.run_id):
            _correct(record, replace(change, state=State.KEPT))
        else:
            reason = "the run ended while it was open"
            _correct(record, change.judged(State.REVERTED, Actor.INTERLOCK, reason))


def drop_missing_changes(record: Record, on_host: Sequence[Kept]) -> None:
    """Mark as undone the changes of a resumed run that its host no longer has.

    The host may have been rolled back to a snapshot in the meantime.
    """
    numbers = kept_numbers(on_host, record.run_id)
    for change in list(record.run.changes.values()):
        if record.state.fixes_in_place(change) and change.number not in numbers:
            reason = "the host no longer has it"
            _correct(record, change.judged(State.UNDONE, Actor.INTERLOCK, reason))


def _correct(record: Record, change: Change) -> None:
    """Save a change whose state the record had wrong, with a note that says so."""
    _save(record, change)
    is_own = change.run_id == record.run_id
    name = f"Change {change.number}" + ("" if is_own else f" of run {change.run_id}")
    said, own = (
        f"{name} turns out {change.state}: {change.verdict.reason}",
        change.number if is_own else None,
    )
    record.add(events.Note(actor=Actor.INTERLOCK, text=said, change=own))
