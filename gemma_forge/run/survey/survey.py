"""Learn how the host stands before any change: checks, the first scan, waivers and memory."""

from collections.abc import Mapping, Sequence

from gemma_forge.assessment.review_notes import ReviewNotes
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.fix import Fix, FixSource, digest_of
from gemma_forge.protocol.messages.undo import Kept, ListTakenBack
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record import events, reading
from gemma_forge.record.enums import Activity, Mode
from gemma_forge.record.outcome import TO_LIFT
from gemma_forge.record.scope import check_names
from gemma_forge.record.storage import rehearsed_scripts
from gemma_forge.record.store import Record
from gemma_forge.remediation import scan_record
from gemma_forge.remediation.change import transaction
from gemma_forge.remediation.planning import access, in_use, memory, obstacles, site_needs
from gemma_forge.remediation.planning.clashes import KeptSettings
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.target import Target, record_probes
from gemma_forge.remote.host import Host
from gemma_forge.run.options import Options
from gemma_forge.run.survey import known_state, preflight
from gemma_forge.run.survey.first_scan import ScanInputs, ScannedRules
from gemma_forge.scap.content.rules import Rule
from gemma_forge.settings import Settings
from gemma_forge.site import site_file, waivers


class Survey:
    """Looks at the host before the work begins. It changes nothing, so it serves a dry run too."""

    def __init__(self, settings: Settings, options: Options, record: Record) -> None:
        self._settings = settings
        self._options = options
        self._record = record
        self._waivers = waivers.read(settings.waivers)
        self.site = site_file.read(settings.site)
        ReviewNotes.read(settings.state_dir)  # the summary needs them, so refuse damaged ones now

    async def check_input(self, target: Target) -> None:
        """Refuse a rule name or an app's path that is wrong. This is quick."""
        scanner = target.scanner
        known = [*scanner.fixes, *(scanner.benchmark.rules if scanner.benchmark else ())]
        check_names("--rule", () if self._options.plan else self._options.scope.rules, known)
        await preflight.check_app_data(target.host, self._settings)

    async def take(self, target: Target, kept: Sequence[Kept]) -> Worklist:
        """Probe and scan the host, and return the rules to work on, with their ready fixes."""
        record, options, host, scanner = self._record, self._options, target.host, target.scanner
        await access.try_password(host, record.warn)
        health = await preflight.first_probes(target.prober)
        await record_probes(health, target.prober, record)
        preflight.refuse_unhealthy(health, target.prober, record.warn)
        if not options.rehearsal:
            record.note("Nothing is rehearsed, because of --no-rehearsal.")
            preflight.warn_if_app_is_unguarded(target.prober, record.warn)
        await self._check_checkpoints(host)
        await preflight.check_key_types(host, scanner.fixes, record.warn)
        # On a host that we have hardened, the first scan may well be the last.
        may_be_last = (options.scope.is_whole_profile and kept) or options.scope.drifted
        as_evidence = bool(may_be_last and not options.dry_run)
        profile = await self.scan(target, kept, as_evidence=as_evidence)
        scan_record.warn_of_additions(record)
        self._tell_of_undone_fixes()
        fixes = self._ready_fixes(profile, kept)
        if options.plan:
            options.plan.check(record.state, record.run, fixes)
        worklist = Worklist(profile, fixes, record.state, record.run, KeptSettings(kept))
        record.add(
            memory.recall(worklist, record.state, record.run, may_reboot=options.allow_reboot)
        )
        # A rehearsal records nothing. So the run of its plan records why the plan has no fix for
        # some findings, or else the checklist would give no reason for them.
        unplanned = options.plan.unplanned if options.plan else []
        tasks = [*worklist.selected(), *(worklist[rule_id] for rule_id in unplanned)]
        record.add(site_needs.obstacles(self.site, tasks))
        if options.plan:
            record.add(events.ObstaclesFound(left_out=options.plan.reasons_left_out))
        await site_needs.note_unlisted_accounts(worklist.selected(), host, record)
        await site_needs.warn_of_unreachable(self.site, host, record)
        await in_use.block_rules_in_use(tasks, host, record)
        record.add(await access.unproved(worklist, host))
        obstacles.note_unlisted_offenders(worklist, record)
        obstacles.note_what_the_site_leaves(worklist, record)
        obstacles.note_needs_of_people(worklist, record, profile)
        obstacles.note_lacks(worklist, record, [r for r in profile if worklist[r].stays_open])
        return worklist

    async def scan(
        self, target: Target, kept: Sequence[Kept], *, as_evidence: bool
    ) -> Mapping[str, Rule]:
        """Make and record the first scan. Return the rules of the profile and of the benchmark."""
        record, host, scanner = self._record, target.host, target.scanner
        beside = f", and with the {scanner.benchmark.name}" if scanner.benchmark else ""
        record.note(f"Scanning {host.account.name} with the profile {scanner.profile}{beside}.")
        with record.timed(Activity.FULL_SCANS):
            identity = await scanner.identity() + self.site.digest
            known = await known_state.of(record.state, self._options, target, identity)
            scan = await scanner.first_scan(as_evidence=as_evidence, known=known)
        used = (scanner.datastream, scanner.profile, scanner.tailoring, scanner.tailored)
        setup = ScanInputs(*used, identity, scanner.benchmark)
        found = ScannedRules(scan, setup, self.site, self._waivers)
        if not self._options.plan:
            self._options.scope.check(found.rules.values())
        if self._options.resume:
            transaction.drop_missing_changes(record, kept)
        read = found.waivers_on(record)
        excepting = [r for r, one in read.rules.items() if one.exceptions and r in found.facts]
        seen = await scan_record.observe(host, scanner, found.facts, excepting, record)
        found.record(record, seen, read, kept, host.boot, await host.ask(ListTakenBack()))
        return found.rules

    def _tell_of_undone_fixes(self) -> None:
        record = self._record
        selected = (record.state.rules[rule_id] for rule_id in sorted(record.run.selected))
        undone = [rule for rule in selected if rule.last_undo and rule.result is Result.FAIL]
        if held := [rule.id for rule in undone if rule.taken_back]:
            record.note(f"These undone fixes stay away: {some(held, 8)}. {TO_LIFT}")
        if lifted := [rule.id for rule in undone if not rule.taken_back]:
            record.note(f"These undone fixes are tried again, as you ask: {some(lifted, 8)}.")

    def _ready_fixes(
        self, profile: Mapping[str, Rule], kept: Sequence[Kept]
    ) -> dict[str, list[Fix]]:
        """Return each rule's ready fixes in order.

        A run that applies a saved plan or a proposal has only that one's scripts.
        """
        state, run = self._record.state, self._record.run
        if (change := state.proposal_named(run.options.proposal)) and change.proposal:
            if waived := [r for r in change.rule_ids if state.rules[r].waiver]:
                cause = f"The proposal would change {waived[0]}, which is waived."
                raise UsageError(cause, "Nothing was changed. Remove the waiver to apply it.")
            script = change.proposal.script
            return {r: [Fix((r,), script, FixSource.PROPOSAL)] for r in change.rule_ids}
        fixes = memory.ready_fixes(profile, self._proved_scripts(), state, run, self.site)
        memory.put_earlier_fixes_first(fixes, kept, state)
        memory.spare_exceptions(fixes, state)
        if planned := run.options.planned:
            for rule_id in fixes.keys() & planned.keys():
                if found := rehearsed_scripts.find(
                    self._record.state_dir, rule_id, planned[rule_id]
                ):
                    fixes[rule_id].append(found)
            return {r: _planned_fix(profile[r], fixes[r], planned.get(r)) for r in fixes}
        return fixes

    async def _check_checkpoints(self, host: Host) -> None:
        """Warn if no checkpoint could be taken.

        The run may turn out to need no change, so it is refused only at its first checkpoint.
        """
        try:
            room = await preflight.check_checkpoints(host)
        except ForgeError as error:
            self._record.warn(str(error))
        else:
            if self._options.dry_run:
                self._record.note(f"There is room. {room}")

    def _proved_scripts(self) -> list[memory.ProvedScript]:
        state_dir = self._record.state_dir
        is_wanted = self._options.mode is Mode.AGENTS or self._record.run.options.planned
        if not is_wanted or not reading.has_kept_scripts(state_dir):
            return []
        return memory.proved_scripts(reading.all_hosts(state_dir), self._record.run.setup.identity)


def _planned_fix(rule: Rule, fixes: Sequence[Fix], digest: str | None) -> list[Fix]:
    """Return the one of a rule's fixes that a saved plan names by its digest, or nothing.

    A plan that holds the vendor's own text gets it kept to the offenders. That runs the approved
    commands, on fewer paths.
    """
    if rule.narrowed_fix and digest == digest_of(rule.vendor_fix or ""):
        digest = digest_of(rule.narrowed_fix)
    return [fix for fix in fixes if fix.digest == digest][:1]
