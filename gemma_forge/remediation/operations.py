"""What can be done in a run, and when it is refused. Who calls decides; this keeps it safe."""

import asyncio
import contextlib
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import replace

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.record.events import Actor, Kind, Phase
from gemma_forge.record.store import Record
from gemma_forge.remediation import menu
from gemma_forge.remediation.approval import Approvals, No, Proposal, objection
from gemma_forge.remediation.change import Change, ReadyFix, Script, Selection, State
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.plan import Step
from gemma_forge.remediation.reboot import reboot
from gemma_forge.remediation.transaction import Transaction
from gemma_forge.scap.scanner import Scanner
from gemma_forge.target.channel import ConnectionLostError
from gemma_forge.target.probes import Prober

MOST_ATTEMPTS = 12  # halving the whole profile down to one rule takes nine
MOST_HAND_BACKS = 2  # a third would look like a stalled model, and end the whole run


class DeclinedError(RefusalError):
    """A person said no, and the selection was handed back."""


class LostChangeError(RefusalError):
    """The open change was restored, because the connection was lost."""


async def _to_its_end(work: Coroutine[object, object, None]) -> None:
    """Neither Ctrl-C nor the time cap may leave a verdict half carried out."""
    task = asyncio.create_task(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    if cancelled:
        raise cancelled


class Operations:
    def __init__(self, ledger: Ledger, scanner: Scanner, prober: Prober, record: Record) -> None:
        self.may_reboot = False
        self.approvals = Approvals(None, record)
        self.ledger = ledger
        self.scanner = scanner
        self.prober = prober
        self.record = record
        self.selection: Selection | None = None
        self.finished = False
        self._transaction: Transaction | None = None
        self._scan_is_stale = False

    @property
    def open_change(self) -> Change | None:
        change = self._transaction.change if self._transaction else None
        return change if change and change.state is State.OPEN else None

    def select(self, actor: Actor, names: Sequence[str], plan: str) -> Selection:
        self._refuse_when_busy()
        if len(self.ledger.parts.keys() & set(names)) > 1:
            raise RefusalError("Select one part at a time, to find the fix that did harm.")
        rule_ids = menu.resolve(self.ledger, names)
        for rule_id in rule_ids:
            if blocked := self.ledger[rule_id].blocked:
                raise RefusalError(f"The fix of {rule_id} {blocked}. Defer it.")
            if waiting := self.ledger.waits_for(rule_id, rule_ids):
                raise RefusalError(f"{rule_id} must wait for {text.some(waiting, 3)}.")
            if len(self.ledger[rule_id].attempts) >= MOST_ATTEMPTS:
                raise RefusalError(f"{rule_id} has had its {MOST_ATTEMPTS} attempts. Defer it.")
            if len(rule_ids) == 1 and self.ledger[rule_id].handed_back >= MOST_HAND_BACKS:
                raise RefusalError(f"The Worker keeps finding no fix for {rule_id}. Defer it.")
        self.selection = Selection(tuple(rule_ids), plan)
        said = f"{text.count(len(rule_ids), 'rule')} ({text.some(rule_ids, 3)}): {plan}"
        self._tell(actor, Kind.SELECT, said, rules=rule_ids, plan=plan)
        return self.selection

    def defer(self, actor: Actor, name: str, reason: str) -> list[str]:
        self._refuse_when_busy()
        if not reason.strip():
            raise RefusalError("Give the reason: the host's owner will read it.")
        rule_ids = menu.resolve(self.ledger, [name])
        for rule_id in rule_ids:
            self.ledger.defer(rule_id, reason)
        said = f"{text.some(rule_ids, 3)}: {reason}"
        self._tell(actor, Kind.DEFER, said, rules=rule_ids, reason=reason)
        return rule_ids

    async def finish(self, actor: Actor, summary: str) -> None:
        self._refuse_when_busy()
        self._refuse_when_untried()
        was_open, event = self.ledger.open_rules(), "The whole profile was scanned"
        if self.may_reboot and self.ledger.wants_reboot(self.scanner.host.boot):
            self._scan_is_stale, event = True, "The host was rebooted"
            with self.record.timed(Phase.REBOOTS):
                await _to_its_end(reboot(self.ledger, self.scanner.host, self.prober, self.record))
        await self.full_scan()
        if reopened := [r for r in self.ledger.open_rules() if r not in was_open]:
            raise RefusalError(f"{event}, and these fail: {text.some(reopened, 3)}.")
        self.finished = True
        self._tell(actor, Kind.STOP, summary)

    async def full_scan(self) -> None:
        """Skipped when nothing has run on the host since the last one."""
        if self._scan_is_stale:
            self.record.note("Scanning the whole profile.")
            with self.record.timed(Phase.FULL_SCANS):
                results, arf = await self.scanner.scan_as_evidence()
            self.ledger.observe(results)
            self._scan_is_stale = False
            self.record_scan(arf)

    def record_scan(self, arf: bytes | None = None) -> None:
        if arf:
            self.record.keep_arf(arf)
        left = text.count(self.ledger.findings(), "finding")
        self._tell(Actor.HARNESS, Kind.SCAN, left, results=self.ledger.results(), arf=bool(arf))

    async def apply_vendor_fix(self, actor: Actor) -> Change:
        selection = self._ready_selection()
        if not self.ledger.uses_vendor_fixes:
            raise RefusalError("Vendor fixes are turned off for this run.")
        fixes = {r: fix for r in selection.rule_ids if (fix := self.ledger[r].ready_fix)}
        if not fixes:
            raise RefusalError("The vendor fix is missing, or was already tried on this host.")
        scripts = {fix.script for fix in fixes.values()}
        for old in self.ledger[next(iter(fixes))].attempts:
            reverted = old.state is State.REVERTED and old.was_judged and not old.script
            same = all(fix.script in scripts for fix in old.fixes())
            if reverted and same and set(old.applied) <= fixes.keys():
                raise RefusalError(
                    f"These vendor fixes were reverted together in change {old.number}."
                )
        approved = await self._approved({r: fix.script for r, fix in fixes.items()}, None)
        edited = {r: ReadyFix(approved[r]) for r, fix in fixes.items() if approved[r] != fix.script}
        for rule_id, fix in edited.items():
            fixes[rule_id], self.ledger[rule_id].fixes = fix, [fix]
        transaction = self._open(tuple(fixes), selection.plan, None)
        change = transaction.change
        change.edited = tuple(edited)
        change.proved = {r: fix.proved_in for r, fix in fixes.items() if fix.proved_in}
        counts = {
            "vendor fixes": len(fixes) - len(change.proved),
            "proved scripts": len(change.proved),
        }
        said = (f"{kind} for {text.count(n, 'rule')}" for kind, n in counts.items() if n)
        self._tell(actor, Kind.APPLY, " and ".join(said), change=change.number)
        self._scan_is_stale = True
        with contextlib.suppress(LostChangeError):
            await self._connected(transaction.apply_ready_fixes(fixes))
        return change

    async def apply_script(self, actor: Actor, script: Script) -> Change:
        selection = self._ready_selection()
        if why := objection(script.fix) or self.ledger.declined_scripts.get(script.fix.strip()):
            raise RefusalError(why)
        if when := self.ledger.failed_scripts.get(script.fix.strip()):
            raise RefusalError(f"This script already failed, in {when}. Change it.")
        approved = (await self._approved({"": script.fix}, script))[""]
        edited, script = approved != script.fix, replace(script, fix=approved)
        transaction = self._open(selection.rule_ids, selection.plan, script)
        transaction.change.edited = selection.rule_ids if edited else ()
        said = f"a script: {script.summary}"
        self._tell(actor, Kind.APPLY, said, script=script, change=transaction.change.number)
        self._scan_is_stale = True
        with contextlib.suppress(LostChangeError):
            await self._connected(transaction.apply_script(script.fix), State.FAILED)
            if status := transaction.change.runs[""].status:
                why = f"the script's exit status was {status}"
                await self._undo(State.FAILED, Actor.INTERLOCK, why)
        if not self.open_change:
            self.selection = selection
        return transaction.change

    async def check(self, actor: Actor) -> Change:
        transaction = self._open_transaction()
        await self._connected(transaction.check())
        change = transaction.change
        passing = f"{len(change.passing)} of {len(change.applied)} pass"
        if change.regressed:
            passing += f", but it makes {text.some(change.regressed, 3)} fail"
        self._tell(
            actor, Kind.CHECK, f"{passing}; {change.harm or change.health}", change=change.number
        )
        return change

    async def keep(self, actor: Actor, reason: str) -> Change:
        transaction = self._open_transaction()
        change = transaction.change
        if change.health is None:
            raise RefusalError("The change has not been checked. Call check_health.")
        if not change.harm and change.effective:
            # The host may have failed while the verdict was written.
            await self._connected(transaction.check())
        if change.harm:
            raise RefusalError(f"The change broke the host: {change.harm}.")
        if not change.effective:
            raise RefusalError("The change fixed nothing: the scanner passes no selected rule.")
        await self._connected(_to_its_end(transaction.keep(actor, reason)))
        said = f"{text.count(len(change.passing), 'rule')} fixed: {reason}"
        self._tell(actor, Kind.KEEP, said, change=change.number, reason=reason)
        return change

    async def revert(self, actor: Actor, reason: str) -> Change:
        return await self._undo(State.REVERTED, actor, reason)

    def abandon(self, reason: str) -> None:
        self._hand_back(self._ready_selection().rule_ids, None, Actor.INTERLOCK, reason)

    async def _approved(
        self, scripts: Mapping[str, str], script: Script | None
    ) -> Mapping[str, str]:
        selection = self._ready_selection()
        steps = [Step.of(self.ledger, r) for r in (selection.rule_ids if script else scripts)]
        proposal = Proposal(selection.plan, steps, scripts, script.summary if script else "")
        if isinstance(answer := await self.approvals.decide(proposal), No):
            self._hand_back(answer.rule_ids, script, Actor.PERSON, answer.reason)
            raise DeclinedError(answer.reason)
        return answer

    def _hand_back(
        self, rule_ids: tuple[str, ...], script: Script | None, actor: Actor, reason: str
    ) -> None:
        """End the selection with nothing applied."""
        change = self._open(rule_ids, self._ready_selection().plan, script).change
        change.state, change.actor, change.reason = State.ABANDONED, actor, reason
        self.ledger.settle(change)
        self.record.change(change.number, change.state, change)
        kind = Kind.APPROVAL if actor is Actor.PERSON else Kind.NOTE
        self._tell(actor, kind, reason, change=change.number)

    async def _connected(
        self, step: Coroutine[object, object, None], state: State = State.REVERTED
    ) -> None:
        """A change that loses the connection is over: the host restores it unasked."""
        try:
            await step
        except ConnectionLostError as error:
            why = "the connection to the host was lost"
            change = self._open_transaction().change
            if change.runs and change.health is None:
                change.fault = why
            await self._undo(state, Actor.INTERLOCK, why)
            raise LostChangeError(f"The change is undone, because {why}.") from error

    async def _undo(self, state: State, actor: Actor, reason: str) -> Change:
        transaction = self._open_transaction()

        async def undo() -> None:
            await transaction.revert(state, actor, reason)
            self._tell(actor, Kind.REVERT, reason, change=transaction.change.number, reason=reason)

        await _to_its_end(undo())
        return transaction.change

    def _open(self, rule_ids: tuple[str, ...], plan: str, script: Script | None) -> Transaction:
        change = Change(len(self.ledger.changes) + 1, rule_ids, plan, script)
        change.boot = self.scanner.host.boot
        self._transaction = Transaction(change, self.ledger, self.scanner, self.prober, self.record)
        self.selection = None
        return self._transaction

    def _open_transaction(self) -> Transaction:
        if not self._transaction or not self.open_change:
            raise RefusalError("No change is open.")
        return self._transaction

    def _ready_selection(self) -> Selection:
        if not self.selection:
            raise RefusalError("No rules are selected, or their change is already applied.")
        return self.selection

    def _refuse_when_busy(self) -> None:
        if self.selection or self.open_change or self.finished:
            raise RefusalError("Your turn is over.")

    def _refuse_when_untried(self) -> None:
        standings = (self.ledger[rule_id] for rule_id in self.ledger.open_rules())
        if untried := [s.rule.id for s in standings if not (s.attempts or s.blocked)]:
            raise RefusalError(f"Untried rules remain: {text.some(untried, 3)}.")

    def _tell(self, actor: Actor, kind: Kind, said: str, **data: object) -> None:
        self.record.event(actor, kind, said, findings=self.ledger.findings(), **data)
