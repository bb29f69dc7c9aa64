"""Scan the target with the content, and with DISA's benchmark beside it.

`scan_setup.prepare` makes a `Scanner`. Its methods can be called in any order.
"""

import asyncio
import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from lxml import etree

from gemma_forge.engine import error_causes
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.offenders import ListOffenders, Offenders
from gemma_forge.protocol.messages.session import Completed
from gemma_forge.protocol.results import Results
from gemma_forge.remote.host import Host
from gemma_forge.scap.content import rules
from gemma_forge.scap.content.checks import Checks
from gemma_forge.scap.content.excerpt import Excerpts
from gemma_forge.scap.content.origin import RuleOrigin, origin_of
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.oval import ways_to_pass
from gemma_forge.scap.oval.conditions import Unmet
from gemma_forge.scap.oval.results_file import OvalResults
from gemma_forge.scap.scanning import lanes, oscap, scans
from gemma_forge.scap.scanning.inspector import Inspector
from gemma_forge.scap.scanning.oscap import (
    ARF,
    EVIDENCE,
    RESULTS,
    OscapCommand,
    ScanContent,
    named,
)
from gemma_forge.scap.scanning.results import (
    SSG_PREFIX,
    ScanError,
    parse_xml,
    read_results,
    short_id,
)
from gemma_forge.scap.scanning.scans import FirstScan, FullScan, Known

QUICK_SECONDS = 120
_CONTENT = "content.xml"


class ContentFile:
    """The host's datastream, which is fetched once, when it is first needed."""

    def __init__(self, host: Host, path: str) -> None:
        self._host = host
        self._path = path
        self._data: bytes | None = None
        self._excerpts: asyncio.Task[Excerpts | None] | None = None

    async def data(self) -> bytes:
        if self._data is None:
            link = ["ln", "--symbolic", "--", self._path, _CONTENT]
            done = await self._host.run(link, QUICK_SECONDS, outputs=[_CONTENT])
            self._data = done.files[_CONTENT]
        return self._data

    async def start_parsing(self) -> asyncio.Task[Excerpts | None]:
        """Parse the content for `excerpts` in a thread, unless that has been started already."""
        data = await self.data()
        if self._excerpts is None:
            self._excerpts = asyncio.create_task(asyncio.to_thread(Excerpts.of, data))
        return self._excerpts

    async def excerpts(self) -> Excerpts | None:
        """Return what cuts the content down to a few rules, or None if it cannot be cut."""
        return await asyncio.shield(await self.start_parsing())


class EvidenceScanner:
    """Scans the whole profile for the record, which is all that an undo needs."""

    def __init__(
        self, host: Host, source: ScanContent, inspector: Inspector | None, lane_count: int = 1
    ) -> None:
        self.host = host
        self.inspector = inspector
        self._source = source
        self._lanes = lane_count

    async def scan_as_evidence(self) -> FullScan:
        """Scan with one oscap for the whole profile, so that one ARF holds every result."""
        return (await self._scan_profile([self._source.evaluation(*EVIDENCE)], EVIDENCE))[0]

    async def _scan_profile(
        self, commands: Sequence[OscapCommand], options: Sequence[str]
    ) -> tuple[FullScan, etree._Element]:
        """Run the commands, and the benchmark with `options`. Also return one results file."""
        inspector = self.inspector
        if inspector:
            commands = [*commands, inspector.source().evaluation(*options)]
        done = await self._evaluate(*commands)
        inspection = inspector.inspection(done.pop()) if inspector else None
        documents = [parse_xml(one.files[RESULTS]) for one in done]
        results = scans.merged(documents)
        causes = await self._error_causes(results, documents[0])
        scan = FullScan(results, done[0].files.get(ARF), inspection, error_causes=causes)
        return scan, documents[0]

    async def _error_causes(
        self, results: Results, document: etree._Element
    ) -> dict[str, ErrorCause]:
        """Find out why checks ended in an error, by one more scan of those rules alone."""
        in_error = {rule_id for rule_id, result in results.items() if result.is_check_error}
        if not in_error:
            return {}
        listed = (one.get("idref", "") for one in document.iterfind("{*}TestResult/{*}rule-result"))
        full_ids = {full_id for full_id in listed if short_id(full_id) in in_error}
        try:
            [done] = await self._evaluate(
                self._source.evaluation(error_causes.OPTION, *named(sorted(full_ids)))
            )
        except ScanError:
            return {}
        causes = await error_causes.find(self.host, done.files[RESULTS], done.files)
        return {
            short_id(full_id): replace(cause, message=self.host.account.redact(cause.message))
            for full_id, cause in causes.items()
        }

    async def offenders(self, rule_ids: Collection[str], on: Link | None = None) -> Offenders:
        """List what makes these rules of the content fail, on the host or on the twin `on`."""
        full_ids = [SSG_PREFIX + r for r in rule_ids if origin_of(r) is RuleOrigin.CONTENT]
        if not full_ids:
            return {}
        command = (await self._holding(full_ids)).evaluation(error_causes.OPTION, *named(full_ids))
        return await (on or self.host).ask(ListOffenders(command.argv, command.inputs))

    async def _holding(self, full_ids: Collection[str]) -> ScanContent:
        """Return content that has at least these rules."""
        return self._source

    async def _evaluate(self, *commands: OscapCommand) -> list[Completed]:
        return await oscap.evaluate(self.host, commands, self._lanes)


class Scanner(EvidenceScanner):
    """Scans the whole profile or a few of its rules, and tells why a rule fails."""

    def __init__(
        self,
        host: Host,
        source: ScanContent,
        inspector: Inspector | None,
        lane_count: int,
        content: ContentFile,
        fixes_by_full_id: Mapping[str, str | None],
        tailored: str,
    ) -> None:
        super().__init__(host, source, inspector, lane_count)
        self.datastream = source.path
        self.profile = source.profile
        self.tailoring = source.tailoring
        self.tailored = tailored  # a sentence on what FORGE_TAILORING does
        self.benchmark = inspector.benchmark if inspector else None
        self.fixes = {short_id(full_id): fix for full_id, fix in fixes_by_full_id.items()}
        self._full_ids = list(fixes_by_full_id)
        self._content = content

    def for_twin(self, twin: Host) -> "Scanner":
        """Return a scanner with the same content and profile that scans the host's twin."""
        fixes = {full_id: self.fixes[short_id(full_id)] for full_id in self._full_ids}
        return Scanner(
            twin, self._source, self.inspector, self._lanes, self._content, fixes, self.tailored
        )

    async def identity(self) -> str:
        """Return a digest of the content, the profile, the tailoring and the benchmark."""
        data = await self._content.data()
        return scans.identity(data, self.profile, self.tailoring, self.benchmark)

    async def first_scan(
        self, *, as_evidence: bool = False, known: Known | None = None
    ) -> FirstScan:
        """Scan the profile, and read what each rule asks for. The content is parsed meanwhile.

        The `known` results stand in for some rules, unless the others show that the host changed.
        """
        await self._content.start_parsing()
        checks = asyncio.create_task(asyncio.to_thread(Checks.of, await self._content.data()))
        scan, document = await self._scan_in_lanes(known.assumed if known else (), as_evidence)
        if known and known.fits(scan.results):
            scan = FullScan(known.results, assumed=known.assumed, error_causes=scan.error_causes)
        elif known:
            scan, document = await self._scan_in_lanes((), as_evidence)
        scans.refuse_other_platform(scan.results, self.datastream)
        name = (await self.host.run(["uname", "--nodename"], QUICK_SECONDS)).stdout.strip()
        return FirstScan.of(document, scan, self.fixes, await checks, name)

    async def _scan_in_lanes(
        self, left_out: Collection[str], as_evidence: bool
    ) -> tuple[FullScan, etree._Element]:
        """Share the profile among several oscaps, since each uses one core.

        Each lane skips the others' rules and does not name its own, so that no rule can be missed.
        """
        ids = [i for i in self._full_ids if short_id(i) not in left_out]
        options = EVIDENCE if as_evidence else ()
        dealt = [ids] if as_evidence or self.inspector else lanes.deal(ids, self._lanes)
        commands = []
        for own in map(set, dealt):
            others = (w for i in self._full_ids if i not in own for w in ("--skip-rule", i))
            commands.append(self._source.evaluation(*options, *others))
        return await self._scan_profile(commands, options)

    async def applicable_content(self) -> Mapping[str, Rule]:
        """Return the content's rules, after making sure that the content applies to the host.

        A few quick rules usually show that. Only if they do not is the whole profile scanned.
        """
        quick = [SSG_PREFIX + rule_id for rule_id in self.fixes if rule_id.startswith("package_")]
        disas = self.benchmark.rules if self.benchmark else {}
        with contextlib.suppress(ForgeError):
            [done] = await self._evaluate(self._source.evaluation(*named(quick[:10])))
            if scans.applies(read_results(document := parse_xml(done.files[RESULTS]))):
                return {**rules.read_rules(document, self.fixes), **disas}
        return {**(await self.first_scan()).content, **disas}

    async def scan(self, only: Collection[Rule], on: Link | None = None) -> Results:
        """Scan only these rules, each with the content or with the benchmark.

        `on` is the link to a twin of the host, if that is to be scanned.
        """
        own, disas = (
            [r for r in only if r.origin is RuleOrigin.CONTENT],
            [r for r in only if r.origin is RuleOrigin.BENCHMARK],
        )
        ids = [rule.full_id for rule in own]
        source = await self._holding(ids)
        commands = [source.evaluation(*named(lane)) for lane in lanes.deal(ids, self._lanes)]
        if inspector := self.inspector if disas else None:
            commands.append(inspector.source(disas).evaluation(*named(r.full_id for r in disas)))
        done = await oscap.evaluate(on or self.host, commands, self._lanes)
        inspected = inspector.results(done.pop()) if inspector else {}
        return {**scans.merged([parse_xml(one.files[RESULTS]) for one in done]), **inspected}

    async def fails_on_live_state_only(self, rule: Rule) -> bool:
        """Tell whether the files are right for this rule, and only the running kernel is not."""
        return (await self.unmet(rule)).is_live_only

    async def unmet(self, rule: Rule) -> Unmet:
        """Scan one rule, and say what must change on the host for it to pass."""
        inspector = self.inspector if rule.origin is RuleOrigin.BENCHMARK else None
        source = inspector.source([rule]) if inspector else await self._holding([rule.full_id])
        [done] = await self._evaluate(source.evaluation("--oval-results", "--rule", rule.full_id))
        files = done.files
        path = f".//{{*}}rule-result[@idref='{rule.full_id}']/{{*}}check/{{*}}check-content-ref"
        check = parse_xml(files[RESULTS]).find(path)
        if check is None or (name := f"{check.get('href')}.result.xml") not in files:
            return Unmet()  # a script check, which leaves no OVAL results
        results = OvalResults(parse_xml(files[name]), self.host.account.redact)
        return ways_to_pass.unmet(results, check.get("name", ""), rule)

    async def _holding(self, full_ids: Collection[str]) -> ScanContent:
        """Return content with just these rules, which oscap loads much faster than the whole."""
        excerpts = await self._content.excerpts()
        if not excerpts:
            return self._source
        return self._source.sent_as(_CONTENT, excerpts.holding(full_ids))
