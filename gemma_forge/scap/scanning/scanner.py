"""Scan the target with the content, and with DISA's benchmark beside it."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from lxml import etree

from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.messages.session import Completed
from gemma_forge.protocol.results import Results
from gemma_forge.remote.host import Host
from gemma_forge.scap.content import rules
from gemma_forge.scap.content.benchmark import Benchmark
from gemma_forge.scap.content.checks import Checks
from gemma_forge.scap.content.excerpt import Excerpts
from gemma_forge.scap.content.origin import RuleOrigin
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.content.tailoring import Tailoring
from gemma_forge.scap.content.values import Value, Values
from gemma_forge.scap.oval import ways_to_pass
from gemma_forge.scap.oval.conditions import Unmet
from gemma_forge.scap.oval.oval_results import OvalResults
from gemma_forge.scap.products import systems
from gemma_forge.scap.products.rhel9 import RHEL9
from gemma_forge.scap.scanning import lanes, oscap, scans
from gemma_forge.scap.scanning.inspector import Inspector
from gemma_forge.scap.scanning.oscap import (
    ARF,
    EVIDENCE,
    RESULTS,
    Command,
    Source,
    complaint,
    named,
)
from gemma_forge.scap.scanning.results import (
    SSG_PREFIX,
    parse_content,
    parse_xml,
    read_results,
    short_id,
)
from gemma_forge.scap.scanning.scans import FirstScan, FullScan, Known
from gemma_forge.settings import Settings

DEFAULT_PROFILE = "stig"
QUICK_SECONDS = 120
MOST_LANES = 2  # scanners at once; the app needs cores too
LANE_BYTES = 2 << 30  # of spare memory, for each
_CONTENT = "content.xml"

Choose = Callable[[Mapping[str, Value]], Mapping[str, str]]


@dataclass
class Scanner:
    host: Host
    datastream: str
    profile: str
    tailoring: bytes | None
    inspector: Inspector | None = None
    fixes: Mapping[str, str | None] = field(default_factory=dict)  # for every rule of the profile
    identity: str = ""  # a digest of all that it scans with, once fetched
    tailored: str = ""  # what FORGE_TAILORING does
    _data: bytes = b""
    _full_ids: Sequence[str] = ()
    _lanes: int = 1
    _excerpts: asyncio.Task[Excerpts | None] | None = None
    _checks: asyncio.Task[Checks] | None = None

    @classmethod
    async def prepare(
        cls,
        host: Host,
        settings: Settings,
        warn: Callable[[str], None],
        choose: Choose | None = None,
    ) -> "Scanner":
        """Checks the scanner, the content and the profile in seconds, without a scan.

        `choose` is given the content's values, and returns those to set.
        """
        benchmark = Benchmark.read(settings.benchmark) if settings.benchmark else None
        datastream = await choose_datastream(host, settings, warn)
        await scanner_version(host)
        is_file = (await host.run(["test", "-f", datastream], QUICK_SECONDS)).status == 0
        if not is_file:
            raise UsageError(
                f"There is no SCAP content at {datastream} on {host.account.name}.",
                "Install scap-security-guide there, or set FORGE_CONTENT to a datastream's full "
                "path on the target.",
            )
        tailoring = settings.tailoring and Tailoring.read(settings.tailoring, settings.profile)
        profile = tailoring.profile if tailoring else settings.profile or DEFAULT_PROFILE
        if tailoring and settings.profile and not tailoring.is_named(settings.profile):
            warn(
                f"FORGE_PROFILE={settings.profile} has no effect beside FORGE_TAILORING, whose own "
                f"profile {profile} is used. Unset one of them."
            )
        scanner = cls(host, datastream, profile, tailoring.data if tailoring else None)
        if tailoring:
            scanner.tailored = f"{tailoring.profile}, which {tailoring.changes}"
        if choose:
            await scanner._set_values(tailoring or None, choose)
        await scanner._load_fixes()
        if benchmark:
            scanner.inspector = await Inspector.prepare(host, benchmark)
        room = await host.capacity()
        scanner._lanes = max(1, min(MOST_LANES, room.cores, room.spare_bytes // LANE_BYTES))
        return scanner

    @property
    def benchmark(self) -> Benchmark | None:
        return self.inspector.benchmark if self.inspector else None

    async def _set_values(self, tailoring: Tailoring | None, choose: Choose) -> None:
        values = Values(parse_content(await self._content()), self.profile, tailoring)
        if values.has_profile and (chosen := choose(values.by_name)):
            made = values.tailoring_with(chosen)
            self.profile, self.tailoring = made.profile, made.data

    async def _content(self) -> bytes:
        if not self._data:
            link = ["ln", "--symbolic", "--", self.datastream, _CONTENT]
            done = await self.host.run(link, QUICK_SECONDS, outputs=[_CONTENT])
            self._data = done.files[_CONTENT]
        return self._data

    async def fetch_content(self) -> None:
        """From now on, a scan of a few rules loads only those."""
        data, self._data = await self._content(), b""
        self.identity = scans.identity(data, self.profile, self.tailoring, self.benchmark)
        self._excerpts = asyncio.create_task(asyncio.to_thread(Excerpts.of, data))
        self._checks = asyncio.create_task(asyncio.to_thread(Checks.of, data))

    async def first_scan(
        self, *, as_evidence: bool = False, known: Known | None = None
    ) -> FirstScan:
        """What is `known` stands in, unless the rules that are scanned show a host that moved."""
        scan, document = await self._scan_all(known.assumed if known else (), as_evidence)
        if known and known.fits(scan.results):
            scan = FullScan(known.results, assumed=known.assumed)
        elif known:
            scan, document = await self._scan_all((), as_evidence)
        scans.refuse_other_platform(scan.results, self.datastream)
        checks, self._checks = await self._checks if self._checks else None, None
        name = (await self.host.run(["uname", "--nodename"], QUICK_SECONDS)).stdout.strip()
        return FirstScan.of(document, scan, self.fixes, checks, name)

    async def scan_as_evidence(self) -> FullScan:
        """One oscap for the whole profile, so that one ARF holds every result."""
        return (await self._scan_all((), as_evidence=True))[0]

    async def _scan_all(
        self, left_out: Collection[str], as_evidence: bool
    ) -> tuple[FullScan, etree._Element]:
        """oscap uses one core. Each lane skips the others' rules, so no rule is lost unasked."""
        inspector, ids = self.inspector, [i for i in self._full_ids if short_id(i) not in left_out]
        options = EVIDENCE if as_evidence else ()
        dealt = [ids] if as_evidence or inspector else lanes.deal(ids, self._lanes)
        commands = []
        for own in map(set, dealt):
            others = (w for i in self._full_ids if i not in own for w in ("--skip-rule", i))
            commands.append(self._whole().evaluation(*options, *others))
        if inspector:
            commands.append(inspector.source().evaluation(*options))
        done = await self._evaluate(*commands)
        inspection = inspector.inspection(done.pop()) if inspector else None
        documents = [parse_xml(one.files[RESULTS]) for one in done]
        return FullScan(scans.merged(documents), done[0].files.get(ARF), inspection), documents[0]

    async def applicable_content(self) -> Mapping[str, Rule]:
        """A few quick rules usually show that the content applies, without a full scan."""
        quick = [SSG_PREFIX + rule_id for rule_id in self.fixes if rule_id.startswith("package_")]
        disas = self.benchmark.rules if self.benchmark else {}
        with contextlib.suppress(ForgeError):
            [done] = await self._evaluate(self._whole().evaluation(*named(quick[:10])))
            if scans.applies(read_results(document := parse_xml(done.files[RESULTS]))):
                return {**rules.read_rules(document, self.fixes), **disas}
        return {**(await self.first_scan()).content, **disas}

    async def scan(self, only: Collection[Rule]) -> Results:
        own, disas = (
            [r for r in only if r.origin is RuleOrigin.CONTENT],
            [r for r in only if r.origin is RuleOrigin.BENCHMARK],
        )
        ids, source = [rule.full_id for rule in own], await self._holding(own)
        commands = [source.evaluation(*named(lane)) for lane in lanes.deal(ids, self._lanes)]
        if inspector := self.inspector if disas else None:
            commands.append(inspector.source(disas).evaluation(*named(r.full_id for r in disas)))
        done = await self._evaluate(*commands)
        inspected = inspector.results(done.pop()) if inspector else {}
        return {**scans.merged([parse_xml(one.files[RESULTS]) for one in done]), **inspected}

    async def fails_on_live_state_only(self, rule: Rule) -> bool:
        return (await self.unmet(rule)).is_live_only

    async def unmet(self, rule: Rule) -> Unmet:
        inspector = self.inspector if rule.origin is RuleOrigin.BENCHMARK else None
        source = inspector.source([rule]) if inspector else await self._holding([rule])
        [done] = await self._evaluate(source.evaluation("--oval-results", "--rule", rule.full_id))
        files = done.files
        path = f".//{{*}}rule-result[@idref='{rule.full_id}']/{{*}}check/{{*}}check-content-ref"
        check = parse_xml(files[RESULTS]).find(path)
        if check is None or (name := f"{check.get('href')}.result.xml") not in files:
            return Unmet()  # a script check, which leaves no OVAL results
        results = OvalResults(parse_xml(files[name]), self.host.account.redact)
        return ways_to_pass.unmet(results, check.get("name", ""), rule)

    def depends_on(self, path: str) -> bool:
        """Could a change to this file change the scanner's answers for the wrong reason?"""
        name = path.rpartition("/")[2]
        return path == self.datastream or name == "oscap" or name.startswith("libopenscap")

    def _whole(self) -> Source:
        return Source(self.datastream, self.profile, self.tailoring)

    async def _holding(self, only: Collection[Rule]) -> Source:
        excerpts = await asyncio.shield(self._excerpts) if self._excerpts else None
        if not excerpts:
            return self._whole()
        return self._whole().sent_as(_CONTENT, excerpts.holding(rule.full_id for rule in only))

    async def _evaluate(self, *commands: Command) -> list[Completed]:
        return await oscap.evaluate(self.host, commands, self._lanes)

    async def _load_fixes(self) -> None:
        words = ("generate", "fix", "--fix-type", "bash", "--output", oscap.FIXES)
        [done] = await oscap.run(self.host, [self._whole().command(*words)], QUICK_SECONDS)
        fixes = rules.read_fixes(done.files.get(oscap.FIXES, b"").decode(errors="replace"))
        self._full_ids = list(fixes)
        self.fixes = {short_id(full_id): fix for full_id, fix in fixes.items()}
        if done.status == 0 and self.fixes:
            return
        info = await self.host.run(["oscap", "info", "--profiles", self.datastream], QUICK_SECONDS)
        ids = [line.split(":")[0].split("_profile_")[-1] for line in info.stdout.splitlines()]
        if info.status or not ids:
            raise UsageError(
                f"{self.datastream} is not SCAP content with profiles: {complaint(info)}",
                f"Set FORGE_CONTENT to a datastream, such as {RHEL9.datastreams['rocky']}.",
            )
        if self.tailoring:
            raise UsageError(
                f"FORGE_TAILORING selects no rule of {self.datastream}: {complaint(done)}",
                "Use a tailoring file that was made for this content.",
            )
        raise UsageError(
            f"{self.datastream} has no profile {self.profile!r} that selects rules.",
            f"Set FORGE_PROFILE to one of: {', '.join(ids)}.",
        )


async def scanner_version(host: Host) -> str:
    done = await host.run(["oscap", "--version"], QUICK_SECONDS)
    if done.status:
        raise ForgeError(
            f"oscap is not installed on {host.account.name}, or does not start.",
            "Run there: dnf install openscap-scanner scap-security-guide",
        )
    return done.stdout.partition("\n")[0]


async def choose_datastream(host: Host, settings: Settings, warn: Callable[[str], None]) -> str:
    """Return the path of the content with which to scan this host, or refuse its system."""
    release = await host.run(["cat", "/etc/os-release"], QUICK_SECONDS)
    if release.status:  # os-release(5) names this second place
        release = await host.run(["cat", "/usr/lib/os-release"], QUICK_SECONDS)
    named = None
    if path := settings.content:
        grep = ["grep", "--max-count=1", "--only-matching", "--devices=skip", "--perl-regexp"]
        found = await host.run([*grep, r"content_benchmark_\K[\w-]+", "--", path], QUICK_SECONDS)
        named = systems.NamedContent(path, found.stdout.partition("\n")[0])
    return systems.datastream_for(systems.parse_os_release(release.stdout), named, warn)
