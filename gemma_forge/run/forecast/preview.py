"""Run a plan's changes on the twin as a run would on the host, and note what each one does.

The rehearsal has judged the fixes already, but untraced and not in the plan's batches. This pass
judges nothing. It also runs the fixes that a twin cannot prove, since their files still show.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge import text
from gemma_forge.engine.rehearsal.twin import NoTwinError
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.changes import (
    ChangedFile,
    Differences,
    FixResult,
    KeepChange,
    ReadChangedFiles,
    ReadDifferences,
    RestoreFixes,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.inspection import Enforcement, PendingReload
from gemma_forge.protocol.messages.probing import LoadConfiguration, ReadUnits, UnitStatus
from gemma_forge.protocol.messages.twin import DISK_DEVICE
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.record.enums import Activity
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.target import Target, counted_results
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.remote.twins import TwinHost
from gemma_forge.run.forecast.model import EditedFile, Effects
from gemma_forge.scap.scanning.results import ScanError

_TWIN_FAULTS = (HelperError, ConnectionLostError, ScanError)


@dataclass(frozen=True)
class Preview:
    """What the twin has shown of a plan."""

    effects: Mapping[int, Effects] = field(default_factory=dict)  # by the change's number
    # After the last change, with no reboot. None if the twin had to be booted on the way.
    enforcement: Mapping[str, Enforcement] | None = None
    running: Collection[str] = ()  # the twin's units that ran then


class Previewer:
    """One pass over a plan. `unproven` are the rules whose results on the twin do not count."""

    def __init__(
        self,
        twin: TwinHost,
        target: Target,
        worklist: Worklist,
        unproven: Collection[str],
        record: Record,
    ) -> None:
        self._twin = twin
        self._target = target
        self._worklist = worklist
        self._unproven = unproven
        self._record = record
        self._unloaded: list[PendingReload] = []

    async def run(self, changes: Mapping[int, Sequence[Fix]], untouched_state: int) -> Preview:
        """Apply the changes in order. One that ends the twin is passed over, and has no effects."""
        twin, effects = self._twin, {}
        rule_ids = [r for fixes in changes.values() for fix in fixes for r in fix.rule_ids]
        specs = {rule_id: self._worklist[rule_id].rule.spec for rule_id in rule_ids}
        words = "Running the plan on the twin, to record what each change does."
        self._record.note(words, begins=Activity.FIXES)
        try:
            await twin.start(untouched_state)
            await twin.enforcement(specs, ())  # the readers must see what the daemons started with
            for number, fixes in changes.items():
                size = text.count(len(fixes), "fix")
                self._record.note(f"On the twin: change {number} of {len(changes)}, with {size}.")
                try:
                    effects[number] = await self._apply(fixes)
                except _TWIN_FAULTS as error:
                    self._record.warn(f"change {number} has no diffs in the plan: {error.cause}")
                    await twin.start(twin.state)
            if len(effects) < len(changes):
                return Preview(effects)
            running = [name for name, unit in (await twin.ask(ReadUnits())).items() if unit.running]
            return Preview(effects, await twin.enforcement(specs, self._unloaded), running)
        except (*_TWIN_FAULTS, NoTwinError) as error:
            self._record.warn(f"the plan lacks what the twin could not show: {error.cause}")
            return Preview(effects)

    async def _apply(self, planned: Sequence[Fix]) -> Effects:
        twin, closed = self._twin, await self._closed_already(planned)
        if not (fixes := [fix for fix in planned if fix.rule_ids[0] not in closed]):
            return Effects(not_needed=closed)
        units_before = await twin.ask(ReadUnits())
        await twin.ask(TakeCheckpoint())
        results = await self._run_fixes(fixes)
        refused = await self._drop_overreaching(fixes, results)
        moved = await twin.ask(ReadDifferences())
        files = await self._edited_files(fixes, results, moved, refused)
        await twin.ask(LoadConfiguration(moved.files))
        await twin.ask(KeepChange())
        self._unloaded += [one for result in results.values() for one in result.unloaded]
        return Effects(
            files=files,
            installed=list(moved.installed),
            removed=list(moved.removed),
            started=list(moved.started),
            stopped=list(moved.stopped),
            restarted=_restarted(units_before, await twin.ask(ReadUnits())),
            sysctls=list(moved.sysctls),
            changes_firewall=bool(moved.firewall),
            not_needed=closed,
            refused=refused,
        )

    async def _closed_already(self, fixes: Sequence[Fix]) -> list[str]:
        """List the rules that an earlier change has closed. A run does not select those."""
        shown = [r for fix in fixes for r in fix.rule_ids if r not in self._unproven]
        rules = [self._worklist[rule_id].rule for rule_id in shown]
        results = await counted_results(self._target, rules) if rules else {}
        return [r for r in shown if results.get(r) in (Result.PASS, Result.NOT_APPLICABLE)]

    async def _run_fixes(self, fixes: Sequence[Fix]) -> dict[str, FixResult]:
        """Run each script once, and return its result by rule."""
        by_script: dict[str, FixResult] = {}
        for fix in fixes:
            if fix.script not in by_script:
                served = (one.rule_ids[0] for one in fixes if one.script == fix.script)
                spec = RuleSpec.of_all(self._worklist[rule_id].rule.spec for rule_id in served)
                if fix.source is FixSource.BUILT_IN:
                    spec = spec.with_decided_files()
                by_script[fix.script] = await self._twin.run_fix(fix.script, fix.source, spec)
        return {fix.rule_ids[0]: by_script[fix.script] for fix in fixes}

    async def _drop_overreaching(
        self, fixes: Sequence[Fix], results: Mapping[str, FixResult]
    ) -> dict[str, str]:
        """Restore the fixes that have a forbidden side effect, and return that effect by rule."""
        refused, scripts = {}, set()
        for fix in fixes:
            rule_id = fix.rule_ids[0]
            accepted = self._worklist[rule_id].state.accepted_for(fix)
            for effect in results[rule_id].side_effects:
                if effect.is_forbidden and effect.where not in accepted:
                    refused[rule_id] = effect.text
                    scripts.add(fix.script)
        if scripts:  # if they cannot be separated, their files are shown as not rehearsed
            await self._twin.ask(RestoreFixes(sorted(scripts)))
        return refused

    async def _edited_files(
        self,
        fixes: Sequence[Fix],
        results: Mapping[str, FixResult],
        moved: Differences,
        refused: Collection[str],
    ) -> list[EditedFile]:
        """Make the diffs of the files that the fixes themselves have written."""
        writers: dict[str, list[str]] = {}
        for rule_id, result in results.items():
            for path in {*result.touched, *(file.path for file in result.changed_files)}:
                writers.setdefault(path, []).append(rule_id)
        by_packages = {rule_id for rule_id, result in results.items() if result.moves_packages}
        scripts = "\n".join(fix.script for fix in fixes)

        def may_be_a_packages(path: str) -> bool:
            is_named = path in writers and path in scripts
            return bool(by_packages) and by_packages >= {*writers.get(path, ())} and not is_named

        paths = [p for p in moved.files if p.startswith("/etc/") or not may_be_a_packages(p)]
        versions = {file.path: file for file in await self._twin.ask(ReadChangedFiles(paths))}
        found = []
        for path in paths:
            file, rules = versions.get(path), writers.get(path, [])
            if file and _is_a_new_folder(file):
                continue
            if may_be_a_packages(path) and not (file and file.old and file.new):
                continue  # of a package's work, only its edits of existing settings are kept
            is_rehearsed = not any(r in self._unproven or r in refused for r in rules or results)
            shown = text.printable(path)
            diff = _diff_for_host(replace(file, path=shown)) if file else None
            found.append(EditedFile(path=shown, diff=diff, rules=rules, is_rehearsed=is_rehearsed))
        return found


def _diff_for_host(file: ChangedFile) -> FileDiff:
    """Make the diff, without its lines if a fix has written the twin's own mounts into the file."""
    diff = FileDiff.of(file)
    is_about_twin = any(DISK_DEVICE in line for line in diff.lines or ())
    return diff.model_copy(update={"lines": None}) if is_about_twin else diff


def _is_a_new_folder(file: ChangedFile) -> bool:
    return bool(not file.old and file.new and file.new.access.startswith("d"))


def _restarted(before: Mapping[str, UnitStatus], after: Mapping[str, UnitStatus]) -> list[str]:
    """List the services that ran before and run now, but not as the same process."""
    steady = (name for name, unit in before.items() if unit.running and name.endswith(".service"))
    return [
        name
        for name in steady
        if name in after and after[name].running
        if after[name].invocation != before[name].invocation
    ]
