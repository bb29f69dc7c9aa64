"""One change on the host: checkpoint, apply, probe, then keep, or restore and verify."""

from gemma_forge import text
from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.record.events import Actor, Kind
from gemma_forge.record.store import Record
from gemma_forge.remediation import evidence
from gemma_forge.remediation.change import Change, FixRun, State
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.scap.scanner import Scanner
from gemma_forge.target.channel import ConnectionLostError
from gemma_forge.target.host import BY_HAND
from gemma_forge.target.probes import Prober

OUTPUT_TOKENS = 1000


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

    async def apply_script(self, script: str) -> FixRun:
        await self._begin()
        return await self._run("", script)

    async def apply_vendor_fixes(self) -> None:
        """Where only some fixes work, start again with those, so that the rest leave no trace."""
        change = self.change
        while True:
            await self._begin()
            for rule_id in change.applied:
                await self._run(rule_id, self._ledger[rule_id].rule.vendor_fix or "")
            await evidence.measure(change, self._ledger, self._scanner)
            useless = [rule_id for rule_id in change.applied if rule_id not in change.effective]
            if not useless or not change.effective or change.scanner_fault:
                break
            self._record.note(f"Applying again without what did not work: {text.some(useless, 4)}.")
            await self._restore()
            change.dropped += useless
        self._save()

    async def check(self) -> None:
        if self.change.differences is None:
            await evidence.measure(self.change, self._ledger, self._scanner)
        self.change.health = await self._prober.check()
        self._save()

    async def keep(self, actor: Actor, reason: str) -> None:
        await self._host.release()
        self._close(State.KEPT, actor, reason)
        await self._prober.remember_units()

    async def revert(self, state: State, actor: Actor, reason: str) -> None:
        try:
            await self._restore()
            health = await self._prober.check()
            if health.failed and self.change.script and self.change.script.revert.strip():
                # The harm lies outside the checkpoint, where only the script's author has looked.
                self._record.event(Actor.INTERLOCK, Kind.NOTE, "Trying the Worker's revert script.")
                await self._host.checkpoint()
                await self._host.run_fix(self.change.script.revert)
                await self._restore()
                health = await self._prober.check()
            self.change.health_after = health
            if health.failed:
                raise HostNeedsPersonError(
                    f"Change {self.change.number} is undone, but the host is unwell: {health}.",
                    "Look at the host now. The change's scripts are in the run's record.",
                )
        except HostNeedsPersonError:
            self._close(State.UNRESTORED, actor, reason)
            raise
        self._close(state, actor, reason)

    async def _begin(self) -> None:
        self._save()
        await self._prober.remember_units()
        await self._host.checkpoint()

    async def _run(self, key: str, script: str) -> FixRun:
        done = await self._host.run_fix(script)
        output = text.shorten(done.output, OUTPUT_TOKENS)
        run = FixRun(script, done.status, output, bool(done.stderr.strip()), done.touched)
        self.change.runs[key] = run
        return run

    async def _restore(self) -> None:
        try:
            left = await self._host.restore()
        except ConnectionLostError:
            self._record.event(Actor.INTERLOCK, Kind.NOTE, "The connection is lost; reconnecting.")
            await self._host.reconnect()
            left = await self._host.restore()
        if left:
            raise HostNeedsPersonError(
                f"Change {self.change.number} could not be undone whole. Still different: "
                f"{text.some(left, 20)}.",
                BY_HAND,
            )

    def _close(self, state: State, actor: Actor, reason: str) -> None:
        self.change.state, self.change.actor, self.change.reason = state, actor, reason
        self._ledger.settle(self.change)
        self._save()

    def _save(self) -> None:
        self._record.change(self.change.number, self.change.state, self.change)
