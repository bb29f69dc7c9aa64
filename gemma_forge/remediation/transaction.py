"""One change on the host: checkpoint, apply, probe, then keep, or restore and verify."""

import contextlib
from collections.abc import Iterable

from gemma_forge import text
from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.record.events import Actor, Kind
from gemma_forge.record.store import Record
from gemma_forge.remediation import evidence
from gemma_forge.remediation.change import Change, FixRun, State
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.scap.scanner import Scanner
from gemma_forge.target.channel import ConnectionLostError, HelperError
from gemma_forge.target.probes import Prober, once_warm
from gemma_forge.target.replies import Kept, Label

OUTPUT_TOKENS = 1000
NO_STATUS = -1  # the fix was started, and its end was not seen


def kept_numbers(on_host: Iterable[Kept], run_id: str) -> set[int]:
    """The host, not the record, knows which of a run's changes stand."""
    return {fix.change for k in on_host if k.label.run_id == run_id for fix in k.label.fixes}


class Transaction:
    def __init__(
        self, change: Change, ledger: Ledger, scanner: Scanner, prober: Prober, record: Record
    ) -> None:
        self.change = change
        self._ledger = ledger
        self._scanner = scanner
        self._host = scanner.host
        self._prober = prober
        self._record = record

    async def apply_script(self, script: str) -> None:
        await self._begin()
        await self._run("", script)

    async def apply_vendor_fixes(self) -> None:
        """Where only some fixes work, start again with those, so that the rest leave no trace."""
        change = self.change
        while True:
            await self._begin()
            for rule_id in change.applied:
                await self._run(rule_id, self._ledger[rule_id].rule.vendor_fix or "")
            await evidence.measure(change, self._ledger, self._scanner)
            useless = [rule_id for rule_id in change.applied if rule_id not in change.effective]
            if not useless or not change.effective or change.fault:
                break
            self._record.note(f"Applying again without what did not work: {text.some(useless, 4)}.")
            await self._restore()
            change.dropped += useless
        self._save()

    async def check(self) -> None:
        if self.change.differences is None:
            await evidence.measure(self.change, self._ledger, self._scanner)
        if self.change.health is None:
            with contextlib.suppress(HelperError):  # the probes will say what is wrong
                await self._host.load_configuration()
        self.change.health = await self._prober.check()
        self._save()

    async def keep(self, actor: Actor, reason: str) -> None:
        """The verdict is recorded first, so that a resumed run can tell whose it was."""
        change, host = self.change, self._host
        change.actor, change.reason = actor, reason
        self._save()
        try:
            await host.keep(Label(run_id=self._record.run_id, boot=host.boot, fixes=change.fixes()))
        except ConnectionLostError:
            await self._restore()
            if change.number not in kept_numbers(await host.kept(), self._record.run_id):
                raise
        self._close(State.KEPT, actor, reason)

    async def revert(self, state: State, actor: Actor, reason: str) -> None:
        try:
            await self._restore()
            health = self.change.health_after = await once_warm(self._prober.check)
            if health.failed:
                raise HostNeedsPersonError(
                    f"Change {self.change.number} is undone, but the host is unwell: {health}.",
                    "Look at the host now. The run's record has the change's scripts; a model's "
                    "revert script is there to read, and was not run.",
                )
        except HostNeedsPersonError:
            self._close(State.UNRESTORED, actor, reason)
            raise
        self._close(state, actor, reason)

    async def _begin(self) -> None:
        self._save()
        try:
            await self._prober.remember()
        except ConnectionLostError:
            await self._restore()
            await self._prober.remember()
        await self._host.checkpoint()

    async def _run(self, key: str, script: str) -> None:
        self.change.runs[key] = FixRun(script, NO_STATUS, "", False, ())
        done = await self._host.run_fix(script, vendors=bool(key))
        output = text.shorten(done.output, OUTPUT_TOKENS)
        run = FixRun(script, done.status, output, bool(done.stderr.strip()), done.touched)
        self.change.runs[key] = run

    async def _restore(self) -> None:
        await self._host.restore_when_reachable(self._as_interlock)
        self._ledger.rebooted(self._host.boot)

    def _as_interlock(self, said: str) -> None:
        self._record.event(Actor.INTERLOCK, Kind.NOTE, said)

    def _close(self, state: State, actor: Actor, reason: str) -> None:
        self.change.state, self.change.actor, self.change.reason = state, actor, reason
        self._ledger.settle(self.change)
        self._save()

    def _save(self) -> None:
        self._record.change(self.change.number, self.change.state, self.change)
