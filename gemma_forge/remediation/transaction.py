"""One change on the host: checkpoint, apply, probe, then keep, or restore and verify."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from gemma_forge import text
from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.record.events import Actor, Kind, Phase
from gemma_forge.record.store import Record
from gemma_forge.remediation import evidence, notices
from gemma_forge.remediation.change import Change, FixRun, ReadyFix, State
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.scap.scanner import Scanner
from gemma_forge.target.channel import ConnectionLostError, HelperError
from gemma_forge.target.probes import Health, Prober, once_warm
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

    async def apply_ready_fixes(self, fixes: Mapping[str, ReadyFix]) -> None:
        """Where only some fixes work, start again with those, so that the rest leave no trace."""
        change = self.change
        await self._begin()
        while True:
            await self._run_in_turn({rule_id: fixes[rule_id] for rule_id in change.applied})
            await self._measure()
            useless = [rule_id for rule_id in change.applied if rule_id not in change.effective]
            if not useless or not change.effective or change.fault or change.first_harm:
                break
            self._record.note(f"Applying again without what did not work: {text.some(useless, 4)}.")
            await self._restore()
            change.dropped += useless
            await self._checkpoint()
        self._save()

    async def _run_in_turn(self, fixes: Mapping[str, ReadyFix]) -> None:
        """A probe between the fixes tells which one did the harm, should there be any."""
        change, done = self.change, dict[str, FixRun]()
        suspected = not self._ledger.suspects.isdisjoint(fixes)
        for rule_id, fix in fixes.items():
            if fix.script in done:  # one script was proved for several rules
                change.runs[rule_id] = done[fix.script]
                continue
            if watched := len(fixes) > 1 and not change.first_harm:
                change.first_harm = rule_id  # and so it stays, if the connection is lost
            run = done[fix.script] = await self._run(rule_id, fix.script)
            if watched:
                if suspected:
                    harmed = bool((await self._probe(run.touched)).failed)
                else:
                    with self._record.timed(Phase.PROBES):
                        harmed = await self._prober.app_stopped_answering()
                change.first_harm = rule_id if harmed else None

    async def check(self) -> None:
        change = self.change
        if change.differences is None:
            await self._measure()
        unloaded = change.differences.files if change.differences and not change.health else ()
        change.health = await self._probe(unloaded)
        self._save()

    async def _measure(self) -> None:
        with self._record.timed(Phase.CHECKS):
            await evidence.measure(self.change, self._ledger, self._scanner)

    async def _probe(self, changed_paths: Sequence[str]) -> Health:
        with self._record.timed(Phase.PROBES):
            if changed_paths:
                with contextlib.suppress(HelperError):  # the probes will say what is wrong
                    await self._host.load_configuration(changed_paths)
            return await self._prober.check()

    async def keep(self, actor: Actor, reason: str) -> None:
        """The verdict is recorded first, so that a resumed run can tell whose it was."""
        change, host = self.change, self._host
        change.actor, change.reason = actor, reason
        self._save()
        label = Label(run_id=self._record.run_id, boot=host.boot, fixes=change.fixes())
        try:
            with self._record.timed(Phase.CHECKPOINTS):
                await host.keep(label)
        except ConnectionLostError:
            await self._restore()
            if change.number not in kept_numbers(await host.kept(), self._record.run_id):
                raise
        self._close(State.KEPT, actor, reason)

    async def revert(self, state: State, actor: Actor, reason: str) -> None:
        try:
            await self._restore()
            health = self.change.health_after = await once_warm(lambda: self._probe(()))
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
            with self._record.timed(Phase.PROBES):
                await self._prober.remember()
        except ConnectionLostError:
            await self._restore()
            await self._prober.remember()
        await self._checkpoint()

    async def _checkpoint(self) -> None:
        with self._record.timed(Phase.CHECKPOINTS):
            await self._host.checkpoint()

    async def _run(self, key: str, script: str) -> FixRun:
        self.change.runs[key] = FixRun(script, NO_STATUS, "", False, ())
        with self._record.timed(Phase.FIXES):
            done = await self._host.run_fix(script, vendors=self.change.is_vendors(key))
        output = text.shorten(done.output, OUTPUT_TOKENS)
        run = FixRun(script, done.status, output, bool(done.stderr.strip()), done.touched)
        self.change.runs[key] = run
        return run

    async def _restore(self) -> None:
        try:
            with self._record.timed(Phase.RESTORES):
                await self._host.restore_when_reachable(self._as_interlock)
        finally:
            told = await notices.tell(self._host, self._record)
            self.change.left_in_place += tuple(notice.path for notice in told if notice.left)
        self._ledger.rebooted(self._host.boot)

    def _as_interlock(self, said: str) -> None:
        self._record.event(Actor.INTERLOCK, Kind.NOTE, said)

    def _close(self, state: State, actor: Actor, reason: str) -> None:
        self.change.state, self.change.actor, self.change.reason = state, actor, reason
        self._ledger.settle(self.change)
        self._save()

    def _save(self) -> None:
        self._record.change(self.change.number, self.change.state, self.change)
