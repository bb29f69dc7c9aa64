"""`blame`: find, on a twin, the kept fixes that break a command.

It changes nothing on the host, and like a dry run of `undo` it writes nothing to the record.
"""

import time
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

import yaml
from pydantic import BaseModel

from gemma_forge import text
from gemma_forge.engine.rehearsal.limits import why_not_rehearsed
from gemma_forge.errors import UsageError
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.enums import Mode
from gemma_forge.record.store import EventListener, Record
from gemma_forge.remediation.blame import search, suspects
from gemma_forge.remediation.blame.search import Finding
from gemma_forge.remediation.blame.suspects import Suspect, UndoCommand
from gemma_forge.remediation.blame.twin_check import CheckResult, TwinCheck
from gemma_forge.remediation.undo.undo_plan import Planner
from gemma_forge.remote import twins
from gemma_forge.remote.host import Host
from gemma_forge.run.connection import Connection, connect
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.run.twin_settings import twin_settings
from gemma_forge.settings import Settings
from gemma_forge.site import site_file

_WAIVER_DAYS = 30


class Blame(BaseModel, frozen=True):
    """The answer of `blame`, as --json prints it."""

    status: Finding
    rules: tuple[str, ...] = ()  # those whose fixes must be undone
    is_fewest: bool = True  # False if the search for fewer rules was cut short
    undo: tuple[str, ...] = ()  # commands, in the order in which to run them
    waivers: str | None = None  # YAML for the waiver file
    failure: str | None = None  # how the command fails on the twin
    # By rule: why the twin cannot clear its fix of blame. Empty once the culprits are found.
    not_cleared: Mapping[str, str] = {}
    boots: int = 0
    seconds: float = 0

    @property
    def is_answered(self) -> bool:
        """Tell whether the command succeeds on the twin once `rules` are undone, if any."""
        return self.status in (Finding.FOUND, Finding.ALREADY_SUCCEEDS)


async def run_blame(settings: Settings, command: str, watch: EventListener) -> Blame:
    if not command.strip():
        cure = "Give it a command that fails on the host now, and succeeded before the hardening."
        raise UsageError("--check is empty.", cure)
    site = site_file.read(settings.site)
    given = events.OptionsGiven(mode=Mode.UNDO, target=settings.target_name)
    session = Session(settings.state_dir, given, CommandAccess.TWIN, watch)
    with session.recorded() as record:
        async with connect(settings, record.note, site) as reached:
            return await _blame(command, reached, await session.enter(reached.host), record)


async def _blame(
    command: str, reached: Connection, on_host: Sequence[Kept], record: Record
) -> Blame:
    began, host = time.monotonic(), reached.host
    if not (kept := suspects.newest_first(on_host)):
        return Blame(status=Finding.NOTHING_KEPT)
    record.note(f"Bisecting {text.count(len(kept), 'kept fix')} on a twin of the host.")
    results: dict[frozenset[Suspect], CheckResult] = {}  # by the fixes that were undone
    async with twins.of(host, twin_settings(reached.settings, reached.site)) as twin:
        recorded, seconds = list(record.state.changes()), reached.site.job_seconds
        check = TwinCheck(twin, twins.TwinHost(host, twin), recorded, command, seconds)

        async def succeeds_without(undone: frozenset[Suspect]) -> bool:
            results[undone] = result = await check.after(suspects.undo_commands(undone, kept))
            outcome = f"fails. {result.failure}" if result.failure else "succeeds."
            record.note(f"With {_describe(undone)} undone, the command {outcome}")
            return not result.failure

        answer = await search.fewest_to_undo(kept, succeeds_without)

    rule_ids = suspects.rules_of(answer.culprits)
    undos = suspects.undo_commands(answer.culprits, kept)
    if undos:
        await _warn_of_conflicts(undos[0], host, on_host, record)
    is_hopeless = answer.finding is Finding.STILL_FAILS
    telling = results[frozenset(kept) if is_hopeless else frozenset()]
    return Blame(
        status=answer.finding,
        rules=rule_ids,
        is_fewest=answer.is_fewest,
        undo=tuple(map(str, undos)),
        waivers=waivers_for(rule_ids) if rule_ids else None,
        failure=telling.failure,
        not_cleared={} if rule_ids else _not_cleared(kept, telling),
        boots=check.boots,
        seconds=round(time.monotonic() - began, 1),
    )


def _describe(undone: frozenset[Suspect]) -> str:
    if not undone:
        return "no fix"
    if len(undone) > 3:
        return text.count(len(undone), "fix")
    return some(suspects.rules_of(undone), 3)


def _not_cleared(kept: Sequence[Suspect], result: CheckResult) -> dict[str, str]:
    """Say, by rule, why a kept fix may be the cause whatever the twin has shown."""
    found = dict(result.not_undone)
    for rule_id in suspects.rules_of(kept):
        if lack := why_not_rehearsed(rule_id):
            found[rule_id] = f"{lack[0].upper()}{lack[1:]}."
    return found


async def _warn_of_conflicts(
    undo: UndoCommand, host: Host, on_host: Sequence[Kept], record: Record
) -> None:
    """Plan the undo on the host itself, and warn of each fix that would stay there."""
    planner = Planner(on_host, undo.run_id, undo.rule_ids, record.state.changes())
    for held in (await planner.plan(host)).held:
        record.warn(f"on the host, the undo would leave {held.name}: {held.conflict}")


def waivers_for(rule_ids: Sequence[str]) -> str:
    """Write a waiver file for these rules. It does not quote the command, which may be secret."""
    entries = [
        {
            "rule": rule_id,
            "reason": "Undone to mend work that the hardening broke, as gemma-forge blame showed",
            "approver": "not yet approved",
            "expires": date.today() + timedelta(days=_WAIVER_DAYS),
        }
        for rule_id in rule_ids
    ]
    # Indented as in the docs' waiver file, so that the entries can be pasted into one like it.
    listed = yaml.safe_dump(entries, sort_keys=False, width=100)
    return "waivers:\n" + "".join(f"  {line}\n" for line in listed.splitlines())
