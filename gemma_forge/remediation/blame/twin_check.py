"""Undo fixes on a twin as `gemma-forge undo` would, reboot it, and run the user's command."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge import text
from gemma_forge.engine.rehearsal.twin import NoTwinError, Twin
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.changes import KeepChange, TakeCheckpoint
from gemma_forge.protocol.messages.session import RunCommands
from gemma_forge.protocol.messages.twin import HOST_STATE
from gemma_forge.protocol.messages.undo import ListKept, UndoFixes, UndoResult
from gemma_forge.protocol.wording import some
from gemma_forge.record.change import Change
from gemma_forge.remediation.blame.suspects import UndoCommand
from gemma_forge.remediation.undo import undo_conflicts
from gemma_forge.remediation.undo.undo_plan import Planner, UndoPlan
from gemma_forge.remote.twins import TwinHost

# The command travels as a file. It runs in /, because only root may enter the file's folder.
_FILE = "check.sh"
_RUN_FILE = ("bash", "-c", f'cd / && exec bash "$OLDPWD/{_FILE}"')
_QUOTED_LINES = 3
_QUOTED_TOKENS = 100


@dataclass(frozen=True)
class CheckResult:
    """How the command went on one twin."""

    failure: str | None  # a sentence, or None if the command succeeded
    not_undone: Mapping[str, str] = field(default_factory=dict)  # by rule: why its fix is not gone


class TwinCheck:
    """Runs one command on twins from which different fixes are undone.

    `on_twin` is the client of the twin's own helper, and `recorded` are the host's changes as the
    record has them.
    """

    def __init__(
        self,
        twin: Twin,
        on_twin: TwinHost,
        recorded: Sequence[Change],
        command: str,
        seconds: float,
    ) -> None:
        self._twin = twin
        self._on_twin = on_twin
        self._recorded = recorded
        self._run_command = RunCommands([_RUN_FILE], seconds, {_FILE: os.fsencode(command)})
        self._untouched: int | None = None
        self._spent: list[int] = []  # the states that the latest try has saved, one for each undo
        self.boots = 0

    async def after(self, undos: Sequence[UndoCommand]) -> CheckResult:
        """Run the command on a fresh twin, after these undos and a reboot.

        Raises `NoTwinError` only if the untouched twin does not boot.
        """
        await self._boot_untouched()
        not_undone: dict[str, str] = {}
        try:
            for undo in undos:
                not_undone |= await self._undo(undo)
            if self._spent:
                await self._boot(self._spent[-1])
        except NoTwinError as error:
            return CheckResult(f"It could not run, because {error.no_twin.cause}.", not_undone)
        except HelperError as error:
            failure = f"It could not run, because the undo failed on the twin: {error.reason}."
            return CheckResult(failure, not_undone)
        except ConnectionLostError:  # the twin's: `TwinHost` reports the host's in another way
            failure = "It could not run, because the twin ended during the undo."
            return CheckResult(failure, not_undone)
        return CheckResult(await self._failure(), not_undone)

    async def _boot_untouched(self) -> None:
        """Boot the host's files as one earlier boot has left them, so that all tries are alike."""
        if self._untouched is None:
            await self._boot(HOST_STATE)
            self._untouched = await self._twin.save()
        await self._boot(self._untouched)
        while self._spent:
            await self._twin.forget(self._spent.pop())

    async def _boot(self, state: int) -> None:
        self.boots += 1
        await self._on_twin.start(state)

    async def _undo(self, undo: UndoCommand) -> dict[str, str]:
        """Carry out one undo on the running twin. Say, by rule, why a fix is not wholly gone.

        On a host, an undo starts again without each fix that it fails to reverse. Here it is kept
        as it is: a twin cannot set the kernel's state back, and only its files reach its next boot.
        """
        helper = self._on_twin
        planner = Planner(await helper.ask(ListKept()), undo.run_id, undo.rule_ids, self._recorded)
        todo = await planner.plan(helper)
        held = {rule_id: one.conflict.cause for one in todo.held for rule_id in one.rule_ids}
        if not todo.selections:
            return held
        await helper.ask(TakeCheckpoint())
        result = await helper.ask(UndoFixes(todo.selections))
        if result.conflicts:
            edited = f"{some(result.conflicts, 6)} changed while the undo began"
            raise HelperError(helper.account.name, edited)
        for fix in (fix for label in todo.reapplied for fix in label.fixes):
            await helper.run_fix(fix.script, fix.source)
        await helper.ask(KeepChange(todo.reapplied))
        self._spent.append(helper.state)
        return held | _partly_undone(todo, result)

    async def _failure(self) -> str | None:
        """Run the command as root. If it fails, hangs or ends the twin, say so in a sentence."""
        try:
            [done] = await self._twin.link.ask(self._run_command)
        except HelperError as error:
            return f"The twin did not survive it: {error.reason}."
        if not done.status:
            return None
        lines = (done.stderr.strip() or done.stdout.strip()).splitlines()[-_QUOTED_LINES:]
        quote = text.shorten(" ".join(lines), _QUOTED_TOKENS)
        ending = f": {quote}" if quote else "."
        return f"It ends with status {done.status}{ending}"


def _partly_undone(todo: UndoPlan, result: UndoResult) -> dict[str, str]:
    """Say, by rule, what an undo has left of its fix."""
    found: dict[str, str] = {}
    for going in todo.going:
        for name in result.left:
            if conflict := undo_conflicts.of_failure(name, result.errors.get(name), going.effects):
                found |= dict.fromkeys(going.rule_ids, conflict.cause)
    return found
