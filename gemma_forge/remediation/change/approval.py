"""Ask a person before each change, for `--approve`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from gemma_forge import text
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.enums import Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning.plan import PlannedRule
from gemma_forge.remediation.reboot.power_commands import power_command


@dataclass(frozen=True)
class ApprovalRequest:
    """What a person is asked about: fixes to run, or a change that went beyond its rule."""

    plan: str
    steps: Sequence[PlannedRule]
    fixes: tuple[Fix, ...]
    summary: str = ""  # of the Worker's script
    overreach: str = ""  # of a change that has run; the question is then whether to keep it


@dataclass(frozen=True)
class Yes:
    """The person approves."""


@dataclass(frozen=True)
class No:
    """The person declines the fixes of these rules."""

    rule_ids: tuple[str, ...]
    reason: str
    person: str  # their account's name

    def __str__(self) -> str:
        why = text.redact(self.reason)
        return f"The administrator said no: {why} ({self.person}, {date.today()})"


@dataclass(frozen=True)
class EditedScript:
    """The person has edited a script, and is to be asked again."""

    rule_id: str  # one of those that the edited fix is for
    script: str


@dataclass(frozen=True)
class Stop:
    """The person wants the run to stop."""


PersonsChoice = Yes | No | EditedScript | Stop
Ask = Callable[[ApprovalRequest], Awaitable[PersonsChoice]]


def objection(script: str, original: str = "") -> str | None:
    """Say why a script that a model or a person wrote may not run, or return None.

    For an edited script, only what the edit has added to the `original` is held against it.
    """
    if not script.strip():
        return "The script is empty."
    if (command := power_command(script)) and not power_command(original):
        return f"A fix may not stop or reboot the host. Take `{command}` out."
    now, before = (text.without_credentials(s).count(text.SECRET) for s in (script, original))
    if now > before:
        return "A script may not hold a password, a hash or a private key. Set those by hand."
    return None


class Approvals:
    """Asks the person and records the answers. Without a person, every fix is approved."""

    def __init__(self, ask: Ask | None, record: Record) -> None:
        self.stopped = asyncio.Event()
        self._ask = ask
        self._record = record
        self._declined: set[int] = set()

    async def decide(self, request: ApprovalRequest) -> tuple[Fix, ...] | No:
        """Return the fixes to run, or the refusal. No change is open, so there is no hurry."""
        while self._ask:
            match await self._ask(request):
                case Yes():
                    rule_ids = [step.rule for step in request.steps]
                    self._tell(f"Yes to {some(rule_ids, 3)}.", approved=rule_ids)
                    break
                case No() as refusal:
                    return refusal
                case EditedScript(rule_id, script):
                    is_ready = all(fix.is_ready for fix in request.fixes)
                    self._tell(
                        f"Edited the script of {rule_id}." if is_ready else "Edited the script."
                    )
                    fixes = (
                        f.edited(script) if rule_id in f.rule_ids else f for f in request.fixes
                    )
                    request = replace(request, fixes=tuple(fixes))
                case Stop():
                    self.stopped.set()
                    await asyncio.Future()  # until the run cancels its work
        return request.fixes

    def would_ask(self, number: int) -> bool:
        """Tell whether a person is there who has not yet declined to keep this change."""
        return bool(self._ask) and number not in self._declined

    async def overrules(self, number: int, request: ApprovalRequest) -> bool:
        """Ask a person, once, whether to keep the open change in spite of its side effects."""
        if not (self._ask and self.would_ask(number)):
            return False
        answer = await self._ask(request)
        if isinstance(answer, Stop):
            self.stopped.set()
            await asyncio.Future()
        if isinstance(answer, Yes):
            self._tell(f"Keep change {number} in spite of its side effects.")
        else:
            self._tell(f"Do not keep change {number}.")
            self._declined.add(number)
        return isinstance(answer, Yes)

    def _tell(self, said: str, approved: Sequence[str] = ()) -> None:
        self._record.add(events.PersonAnswered(actor=Actor.PERSON, text=said, approved=approved))
