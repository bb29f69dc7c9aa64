"""Learn how the host stands before any change: checks, the first scan, waivers and memory."""

import base64
from collections import defaultdict
from collections.abc import Collection, Sequence

from gemma_forge.errors import ForgeError
from gemma_forge.harness import preflight
from gemma_forge.harness.options import Options
from gemma_forge.harness.summary import Mode
from gemma_forge.record import lessons
from gemma_forge.record.events import Actor, Kind, Phase, RuleFacts
from gemma_forge.record.store import Record
from gemma_forge.remediation import access, memory, waivers
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.scope import check_names
from gemma_forge.scap.scanner import FirstScan, Scanner
from gemma_forge.settings import Settings
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober
from gemma_forge.target.replies import Kept


class Survey:
    """Reads the host and never changes it, so it serves a dry run too."""

    def __init__(self, settings: Settings, options: Options, record: Record) -> None:
        self._settings = settings  # without the lab's, since the record names the target by these
        self._options = options
        self._record = record
        self._waivers = waivers.read(settings.waivers)

    async def check_input(self, scanner: Scanner) -> None:
        check_names("--rule", self._options.scope.rules, scanner.fixes)
        await preflight.check_app_data(scanner.host, self._settings)

    async def take(self, scanner: Scanner, prober: Prober) -> tuple[Ledger, FirstScan]:
        record, options, host = self._record, self._options, scanner.host
        await access.try_password(host, record.note)
        health = await preflight.check_health(prober, record.note)
        record.event(Actor.HARNESS, Kind.HEALTH, str(health), probes=health.probes)
        await self._check_way_back(host)
        await preflight.check_key_types(host, scanner.fixes, record.note)
        record.note(f"Scanning {host.account.name} with the profile {scanner.profile}.")
        await scanner.fetch_content()
        kept = await host.kept()
        # On a host that we have hardened, the first scan may well be the last.
        may_be_last = options.scope.is_whole_profile and not options.dry_run and kept
        with record.timed(Phase.FULL_SCANS):
            scan = await scanner.first_scan(as_evidence=bool(may_be_last))
        options.scope.check(scan.profile.values())
        stig_ids = {rule.id: rule.stig_ids for rule in scan.content.values()}
        waived = waivers.by_rule(waivers.unexpired(self._waivers, record.note), stig_ids)
        ledger = Ledger(
            scan.profile, scan.results, options.scope, vendor_fixes=options.vendor_fixes
        )
        ledger.waive(waived)
        self._describe(scan, scanner, waived, kept)
        record.event(Actor.HARNESS, Kind.WAIVERS, rules=waived)
        self._recall(ledger, scanner, kept)
        await access.block_unproved(ledger, host)
        return ledger, scan

    async def _check_way_back(self, host: Host) -> None:
        """A run may turn out to need no change, so only its first checkpoint refuses."""
        try:
            room = await preflight.check_way_back(host)
        except ForgeError as error:
            self._record.note(f"Warning: {error}")
        else:
            if self._options.dry_run:
                self._record.note(f"There is room. {room}")

    def _describe(
        self, scan: FirstScan, scanner: Scanner, waived: Collection[str], kept: Sequence[Kept]
    ) -> None:
        """Also the STIG's rules that a tailoring left out, since a checklist must tell."""
        rules = {
            rule.id: RuleFacts(rule.title, rule.severity, rule.stig_ids, rule.controls)
            for rule in scan.content.values()
            if rule.id in scan.results or rule.stig_ids or rule.id in waived
        }
        about = {"host_name": scan.host_name, "content_version": scan.content_version}
        about["tailoring"] = base64.b64encode(scanner.tailoring or b"").decode()
        others: dict[str, list[str]] = defaultdict(list)
        for label in (k.label for k in kept if k.label.run_id != self._record.run_id):
            for fix in label.fixes:
                others[label.run_id] += fix.rule_ids
        self._record.event(Actor.HARNESS, Kind.RULES, "", rules=rules, other_runs=others, **about)

    def _recall(self, ledger: Ledger, scanner: Scanner, kept: Sequence[Kept]) -> None:
        options, settings = self._options, self._settings
        if not options.vendor_fixes:
            return  # a model is being measured
        state = (settings.state_dir, scanner.identity)
        if options.mode is Mode.AGENTS:
            memory.offer_proved(ledger, lessons.proved_scripts(*state))
        if not options.retry:
            runs = lessons.ended_runs(*state, settings.target_name, but=self._record.run_id)
            terms = memory.Terms(options.scope.rules, options.allow_reboot)
            if said := memory.recall_failures(ledger, runs, kept, scanner.host.boot, terms):
                self._record.note(f"{said} --retry starts afresh.")
