"""Record a run's first scan, with what the content, the site file and the waivers say."""

import base64
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from gemma_forge import text
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.record import events, reading, waiver_matching
from gemma_forge.record.events import RuleFacts
from gemma_forge.record.store import Record
from gemma_forge.remediation import scan_record
from gemma_forge.remediation.planning import site_needs
from gemma_forge.remediation.scan_record import Seen
from gemma_forge.scap.content import tailoring
from gemma_forge.scap.content.benchmark import Benchmark
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.scanning.scans import FirstScan
from gemma_forge.site import content_values
from gemma_forge.site import keys as site_keys
from gemma_forge.site import rules as site_rules
from gemma_forge.site.site_file import Site
from gemma_forge.site.waivers import Waiver

DESCRIPTION_TOKENS = 600
MOST_FILES = 12


@dataclass(frozen=True)
class ScanInputs:
    """The content, the profile, the tailoring and the benchmark that a scan was made with."""

    datastream: str
    profile: str
    tailoring: bytes | None
    tailored: str  # what FORGE_TAILORING does
    identity: str  # a digest of those, and of the site file
    benchmark: Benchmark | None


class ScannedRules:
    """A first scan's rules, adjusted by the site file, and ready to go into the record."""

    def __init__(
        self, scan: FirstScan, setup: ScanInputs, site: Site, given: Sequence[Waiver]
    ) -> None:
        self._scan, self._setup, self._site, self._waivers = scan, setup, site, given
        own = {rule.id: site_rules.with_site(site, rule) for rule in scan.profile.values()}
        self.rules = own | (setup.benchmark.rules_beside(own) if setup.benchmark else {})
        self.facts = {rule.id: _facts(rule, site) for rule in self.rules.values()}
        self._content = {**scan.content, **self.rules}
        site_needs.check_own_fixes(site, self._content)
        self.fixed_anyway = site_rules.fixed_anyway(site, self._content.values())

    def waivers_on(self, record: Record) -> events.WaiversRead:
        """Match the waivers to the record's host, and warn of those that name an unknown one."""
        state = record.state
        if any(waiver.hosts for waiver in self._waivers):
            hosts = [state.all_names, *reading.names_of_hosts(record.state_dir)]
            for warning in waiver_matching.unmatched_hosts(self._waivers, hosts):
                record.warn(warning)
        known = {rule.id: rule.other_names for rule in self._content.values()}
        return waiver_matching.for_host(self._waivers, state, known, record.warn)

    def record(
        self,
        record: Record,
        seen: Seen,
        read: events.WaiversRead,
        kept: Sequence[Kept],
        boot: str,
        taken_back: Sequence[str] = (),
    ) -> None:
        """Record the rules, their results, the waivers and the site's facts.

        `taken_back` is the host's own list of the rules whose fixes a person has undone.
        """
        self._tell_of_benchmark(record)
        described = self._description(record, {*read.rules, *read.expired}, kept, boot)
        undone = [rule_id for rule_id in taken_back if rule_id in self.facts]
        record.add(replace(described, taken_back=undone))
        scope = record.run.options.scope
        selected = [
            r for r, one in self.facts.items() if scope.holds(r, one.other_names, one.severity)
        ]
        scan_record.add(self._scan, seen, self.facts, record, None if scope.drifted else selected)
        record.add(read)
        record.add(self._site_read())
        for warning in waiver_matching.unmatched_exceptions(record.state):
            record.warn(warning)

    def _tell_of_benchmark(self, record: Record) -> None:
        benchmark, scan = self._setup.benchmark, self._scan
        if not (benchmark and scan.inspection):
            if record.state.benchmark_results():
                record.warn(
                    "the host's last scan had DISA's benchmark, and this one has not. What only "
                    "the benchmark failed stays Open until FORGE_BENCHMARK is set again."
                )
            return
        if scan.inspection.skips_platform:
            record.note(
                "DISA's benchmark is for RHEL itself, so it ran without its platform check."
            )
        if scan.stig_release and scan.stig_release != benchmark.release:
            record.warn(
                f"the benchmark is of release {benchmark.release}, and the content follows the "
                f"STIG {scan.stig_release}. They may want different values. Use the benchmark that "
                "your inspector uses, and the content that is nearest to it."
            )

    def _description(
        self, record: Record, waived: Collection[str], kept: Sequence[Kept], boot: str
    ) -> events.Surveyed:
        """Make the event that describes the host and its rules.

        It also has the STIG's rules that a tailoring left out, since a checklist must list them.
        """
        setup, state, others = self._setup, record.state, defaultdict[str, list[str]](list)
        for label in (k.label for k in kept if k.label.run_id != record.run_id):
            for fix in label.fixes:
                others[label.run_id] += fix.rule_ids
        rules: Mapping[str, RuleFacts] = {
            rule.id: self.facts.get(rule.id) or _names(rule)
            for rule in self._content.values()
            if rule.id in self.facts or rule.stig_ids or rule.rule_numbers or rule.id in waived
        }
        # A timer may scan every day, and the rules are most of what a scan stores. So a run that
        # only scans does not store them again if they are unchanged.
        is_same = record.run.options.mode.only_scans and rules == {
            rule_id: state.rules[rule_id].facts for rule_id in state.known_rules
        }
        return events.Surveyed(
            rules={} if is_same else rules,
            same_rules=is_same,
            other_runs=dict(others),
            host_name=self._scan.host_name,
            boot=boot,
            content=setup.datastream,
            content_version=self._scan.content_version,
            profile=setup.profile,
            tailoring=base64.b64encode(setup.tailoring or b"").decode(),
            identity=setup.identity,
        )

    def _site_read(self) -> events.SiteRead:
        site, decided = self._site, site_keys.by_name()
        own = {
            *site.values,
            *(v for key in site.facts if key in decided for v in decided[key].values),
        }
        tailored = tailoring.values_set_by(self._setup.tailoring or b"")
        return events.SiteRead(
            path=str(site.path or ""),
            facts=site.shown_facts,
            origins={n: "the site file" if n.lower() in own else "the tailoring" for n in tailored},
            answers=site.answers,
            marking=site.marking,
            tailoring=self._setup.tailored,
            fix_anyway=tuple(sorted(self.fixed_anyway)),
            checks=tuple(site.checks),
            never_run=site.never_run,
            job_seconds=site.job_seconds,
        )


def _names(rule: Rule) -> RuleFacts:
    """Return only what names a rule, which is enough for one outside the profile."""
    names = (rule.title, rule.severity, rule.stig_ids, rule.controls)
    return RuleFacts(*names, rule_numbers=rule.rule_numbers)


def _facts(rule: Rule, site: Site) -> RuleFacts:
    return replace(
        _names(rule),
        description=text.shorten(rule.description, DESCRIPTION_TOKENS),
        values={**rule.assigned, **rule.values},
        files=tuple(rule.files[:MOST_FILES]),
        demand=rule.spec,
        check_digest=rule.check_digest,
        cis_numbers=rule.cis_numbers,
        site_parts=content_values.site_parts(site, rule.values),
    )
