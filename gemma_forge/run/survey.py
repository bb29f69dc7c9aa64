"""Learn how the host stands before any change: checks, the first scan, waivers and memory."""

import base64
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from gemma_forge import text
from gemma_forge.errors import ForgeError
from gemma_forge.history import events, reading
from gemma_forge.history.events import RuleFacts
from gemma_forge.history.scope import check_names
from gemma_forge.history.store import Record
from gemma_forge.history.words import Mode, Phase
from gemma_forge.remediation import access, memory, obstacles, site_needs, transaction
from gemma_forge.remediation.clashes import KeptSettings
from gemma_forge.remediation.target import Target, record_probes, record_scan, with_enforcement
from gemma_forge.remediation.worklist import Worklist
from gemma_forge.run import preflight
from gemma_forge.run.options import Options
from gemma_forge.scap import tailoring
from gemma_forge.scap.content import Rule
from gemma_forge.scap.scanner import FirstScan, Scanner
from gemma_forge.settings import Settings
from gemma_forge.site import file as site_file
from gemma_forge.site import keys as site_keys
from gemma_forge.site import rules as site_rules
from gemma_forge.site import waivers
from gemma_forge.target.host import Host
from gemma_forge.target.replies import Kept

DESCRIPTION_TOKENS = 600
MOST_FILES = 12


class Survey:
    """Reads the host and never changes it, so it serves a dry run too."""

    def __init__(self, settings: Settings, options: Options, record: Record) -> None:
        self._settings = settings
        self._options = options
        self._record = record
        self._waivers = waivers.read(settings.waivers)
        self.site = site_file.read(settings.site)

    async def check_input(self, target: Target) -> None:
        check_names("--rule", self._options.scope.rules, target.scanner.fixes)
        await preflight.check_app_data(target.host, self._settings)

    async def take(self, target: Target, kept: Sequence[Kept]) -> Worklist:
        record, options, host, scanner = self._record, self._options, target.host, target.scanner
        await access.try_password(host, record.warn)
        health = await preflight.first_probes(target.prober)
        await record_probes(health, target.prober, record)
        preflight.refuse_unhealthy(health, target.prober, record.warn)
        await self._check_way_back(host)
        await preflight.check_key_types(host, scanner.fixes, record.warn)
        record.note(f"Scanning {host.account.name} with the profile {scanner.profile}.")
        await scanner.fetch_content()
        # On a host that we have hardened, the first scan may well be the last.
        may_be_last = options.scope.is_whole_profile and not options.dry_run and kept
        with record.timed(Phase.FULL_SCANS):
            scan = await scanner.first_scan(as_evidence=bool(may_be_last))
        site_needs.check_own_fixes(self.site, scan.content)
        profile = {i: site_rules.with_site(self.site, rule) for i, rule in scan.profile.items()}
        scan = replace(scan, content={**scan.content, **profile})
        options.scope.check(profile.values())
        read = self._waivers_of(scan)
        if options.resume:
            transaction.drop_missing_changes(record, kept)
        record.add(self._description(scan, target, {*read.rules, *read.expired}, kept))
        selected = [
            r.id for r in profile.values() if options.scope.holds(r.id, r.stig_ids, r.severity)
        ]
        demands = {rule.id: rule.demand for rule in profile.values()}
        scanned = await with_enforcement(host, scan.results, demands, record)
        record_scan(scanned, scan.arf, record, selected)
        record.add(read)
        record.add(self._site_read(scanner))
        fixes = memory.ready_fixes(
            profile, self._proved_scripts(), record.state, record.run, self.site
        )
        worklist = Worklist(profile, fixes, record.state, record.run, KeptSettings(kept))
        record.add(
            memory.recall(worklist, record.state, record.run, may_reboot=options.allow_reboot)
        )
        record.add(site_needs.obstacles(self.site, worklist.selected()))
        await site_needs.note_unlisted_accounts(worklist.selected(), host, record)
        await site_needs.warn_of_unreachable(self.site, host, record)
        await self.collect_review_evidence(host)
        record.add(await access.unproved(worklist, host))
        obstacles.note_needs_of_people(worklist, record, profile)
        obstacles.note_lacks(worklist, record, [r for r in profile if worklist[r].stays_open])
        return worklist

    async def collect_review_evidence(self, host: Host) -> None:
        if self._options.scope.is_whole_profile and not self._options.dry_run:
            await site_needs.collect_review_evidence(host, self._record)

    def _site_read(self, scanner: Scanner) -> events.SiteRead:
        site, decided = self.site, site_keys.deciding()
        own = {
            *site.values,
            *(v for key in site.facts if key in decided for v in decided[key].values),
        }
        tailored = tailoring.values_set_by(scanner.tailoring or b"")
        return events.SiteRead(
            path=str(site.path or ""),
            facts=site.shown_facts,
            origins={n: "the site file" if n.lower() in own else "the tailoring" for n in tailored},
            answers=site.answers,
            tailoring=scanner.tailored,
        )

    async def _check_way_back(self, host: Host) -> None:
        """A run may turn out to need no change, so only its first checkpoint refuses."""
        try:
            room = await preflight.check_way_back(host)
        except ForgeError as error:
            self._record.warn(str(error))
        else:
            if self._options.dry_run:
                self._record.note(f"There is room. {room}")

    def _waivers_of(self, scan: FirstScan) -> events.WaiversRead:
        stig_ids = {rule.id: rule.stig_ids for rule in scan.content.values()}
        return events.WaiversRead(
            rules=waivers.by_rule(waivers.unexpired(self._waivers, self._record.warn), stig_ids),
            expired=waivers.expired_by_rule(self._waivers, stig_ids),
        )

    def _description(
        self, scan: FirstScan, target: Target, waived: Collection[str], kept: Sequence[Kept]
    ) -> events.Surveyed:
        """Also the STIG's rules that a tailoring left out, since a checklist must tell."""
        scanner, others = target.scanner, defaultdict[str, list[str]](list)
        for label in (k.label for k in kept if k.label.run_id != self._record.run_id):
            for fix in label.fixes:
                others[label.run_id] += fix.rule_ids
        return events.Surveyed(
            rules={
                rule.id: _facts(rule, is_in_profile=rule.id in scan.results)
                for rule in scan.content.values()
                if rule.id in scan.results
                or rule.stig_ids
                or rule.rule_numbers
                or rule.id in waived
            },
            other_runs=dict(others),
            host_name=scan.host_name,
            boot=target.host.boot,
            content=scanner.datastream,
            content_version=scan.content_version,
            profile=scanner.profile,
            tailoring=base64.b64encode(scanner.tailoring or b"").decode(),
            identity=scanner.identity + self.site.digest,
        )

    def _proved_scripts(self) -> list[memory.ProvedScript]:
        state_dir = self._record.state_dir
        if self._options.mode is not Mode.AGENTS or not reading.has_kept_scripts(state_dir):
            return []
        return memory.proved_scripts(reading.all_hosts(state_dir), self._record.run.setup.identity)


def _facts(rule: Rule, *, is_in_profile: bool) -> RuleFacts:
    names = (rule.title, rule.severity, rule.stig_ids, rule.controls)
    if not is_in_profile:
        return RuleFacts(*names, rule_numbers=rule.rule_numbers)
    description = text.shorten(rule.description, DESCRIPTION_TOKENS)
    return RuleFacts(
        *names,
        description,
        {**rule.assigned, **rule.values},
        tuple(rule.files[:MOST_FILES]),
        rule.demand,
        rule.rule_numbers,
    )
