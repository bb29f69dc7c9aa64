"""Run `oscap` on the target."""

import asyncio
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lxml import etree

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.scap import content, demands, oval
from gemma_forge.scap.checks import Checks
from gemma_forge.scap.conditions import Unmet
from gemma_forge.scap.content import Rule
from gemma_forge.scap.excerpt import Excerpts
from gemma_forge.scap.oval_results import OvalResults
from gemma_forge.scap.results import (
    SSG_PREFIX,
    Result,
    Results,
    ScanError,
    parse_content,
    parse_xml,
    read_results,
    short_id,
)
from gemma_forge.scap.tailoring import Tailoring
from gemma_forge.scap.values import Value, Values
from gemma_forge.settings import Settings
from gemma_forge.target.host import Host
from gemma_forge.target.replies import Completed

CONTENT_FOLDER = "/usr/share/xml/scap/ssg/content"
CONTENT_BY_OS = {"rocky": "ssg-rl9-ds.xml", "rhel": "ssg-rhel9-ds.xml"}
DEFAULT_PROFILE = "stig"
SCAN_SECONDS = 3600  # some rules walk every local disk
QUICK_SECONDS = 120
MOST_LANES = 2  # scanners at once; the app needs cores too
LANE_BYTES = 2 << 30  # of spare memory, for each
_SCANNED = (0, 2)  # 2: at least one rule fails
_RESULTS = "results.xml"
_TAILORING = "tailoring.xml"
_CONTENT = "content.xml"
_ARF = "arf.xml"
_EVIDENCE = ("--results-arf", _ARF, "--thin-results")  # the full form quotes files, secrets too

Choose = Callable[[Mapping[str, Value]], Mapping[str, str]]


@dataclass(frozen=True)
class FirstScan:
    results: Results
    content: Mapping[str, Rule]  # also the rules outside the profile
    host_name: str
    content_version: str
    arf: bytes | None

    @property
    def profile(self) -> dict[str, Rule]:
        return {rule_id: rule for rule_id, rule in self.content.items() if rule_id in self.results}


@dataclass
class Scanner:
    host: Host
    datastream: str
    profile: str
    tailoring: bytes | None
    fixes: Mapping[str, str | None] = field(default_factory=dict)  # for every rule of the profile
    identity: str = ""  # a digest of the content, the profile and the tailoring, once fetched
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
        await scanner_version(host)
        datastream = settings.content or await _discover_content(host)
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
        room = await host.capacity()
        scanner._lanes = max(1, min(MOST_LANES, room.cores, room.spare_bytes // LANE_BYTES))
        return scanner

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
        chosen = self.tailoring or self.profile.split("_profile_")[-1].encode()
        self.identity = hashlib.sha256(data + chosen).hexdigest()
        self._excerpts = asyncio.create_task(asyncio.to_thread(Excerpts.of, data))
        self._checks = asyncio.create_task(asyncio.to_thread(Checks.of, data))

    async def first_scan(self, *, as_evidence: bool = False) -> FirstScan:
        arf = None
        if as_evidence:
            [done] = await self._evaluate((), _EVIDENCE)
            documents, arf = [parse_xml(done.files[_RESULTS])], done.files[_ARF]
        else:
            documents = await self._scan_in_lanes(())
        results = _merged(documents)
        self._refuse_other_platform(results)
        rules = content.read_rules(documents[0], self.fixes)
        if self._checks:
            checks, self._checks = await self._checks, None
            rules |= {r: replace(rules[r], demand=demands.of(r, rules, checks)) for r in results}
        return FirstScan(
            results,
            rules,
            host_name=(await self.host.run(["uname", "--nodename"], QUICK_SECONDS)).stdout.strip(),
            content_version=documents[0].findtext("{*}version", ""),
            arf=arf,
        )

    async def scan_as_evidence(self) -> tuple[Results, bytes]:
        """One oscap for the whole profile, so that one ARF holds every result."""
        [done] = await self._evaluate((), _EVIDENCE)
        return read_results(parse_xml(done.files[_RESULTS])), done.files[_ARF]

    async def applicable_content(self) -> Mapping[str, Rule]:
        """A few quick rules usually show that the content applies, without a full scan."""
        quick = [SSG_PREFIX + rule_id for rule_id in self.fixes if rule_id.startswith("package_")]
        try:
            [done] = await self._evaluate((), _named(quick[:10]))
            self._refuse_other_platform(read_results(document := parse_xml(done.files[_RESULTS])))
        except ForgeError:
            return (await self.first_scan()).content
        return content.read_rules(document, self.fixes)

    def _refuse_other_platform(self, results: Results) -> None:
        if not {Result.PASS, Result.FAIL} & set(results.values()):
            raise UsageError(
                f"No rule of {self.datastream} applies to this host (all are notapplicable), "
                "so it is content for another platform.",
                "Set FORGE_CONTENT to this system's datastream: ssg-rl9-ds.xml on Rocky Linux 9.",
            )

    async def scan(self, only: Collection[Rule] = ()) -> Results:
        return _merged(await self._scan_in_lanes(only))

    async def _scan_in_lanes(self, only: Collection[Rule]) -> list[etree._Element]:
        """oscap uses one core. Each lane skips the others' rules, so no rule can be left out."""
        ids = [rule.full_id for rule in only] or self._full_ids
        lanes = min(self._lanes, len(ids))
        choices = [
            [word for n, i in enumerate(ids) if n % lanes != lane for word in ("--skip-rule", i)]
            for lane in range(lanes)
        ]
        if only:
            choices = [_named(ids[lane::lanes]) for lane in range(lanes)]
        return [parse_xml(done.files[_RESULTS]) for done in await self._evaluate(only, *choices)]

    async def fails_on_live_state_only(self, rule: Rule) -> bool:
        return (await self.unmet(rule)).is_live_only

    async def unmet(self, rule: Rule) -> Unmet:
        [done] = await self._evaluate([rule], ["--oval-results", *_named([rule.full_id])])
        files = done.files
        path = f".//{{*}}rule-result[@idref='{rule.full_id}']/{{*}}check/{{*}}check-content-ref"
        check = parse_xml(files[_RESULTS]).find(path)
        if check is None or (name := f"{check.get('href')}.result.xml") not in files:
            return Unmet()  # a script check, which leaves no OVAL results
        results = OvalResults(parse_xml(files[name]), self.host.account.redact)
        return oval.unmet(results, check.get("name", ""), rule)

    def depends_on(self, path: str) -> bool:
        """Could a change to this file change the scanner's answers for the wrong reason?"""
        name = path.rpartition("/")[2]
        return path == self.datastream or name == "oscap" or name.startswith("libopenscap")

    async def _evaluate(self, only: Collection[Rule], *options: Sequence[str]) -> list[Completed]:
        """One scan for each list of options."""
        excerpts = await asyncio.shield(self._excerpts) if only and self._excerpts else None
        excerpt = excerpts.holding(rule.full_id for rule in only) if excerpts else None
        commands = [["eval", "--results", _RESULTS, *own] for own in options]
        scans = await self._oscap(commands, SCAN_SECONDS, excerpt)
        if failed := [s for s in scans if s.status not in _SCANNED or _RESULTS not in s.files]:
            raise ScanError(
                f"The scan failed with exit status {failed[0].status}: {_complaint(failed[0])}",
                f"Try `oscap xccdf eval --profile {self.profile} {self.datastream}` on the target.",
            )
        return scans

    async def _load_fixes(self) -> None:
        command = ["generate", "fix", "--fix-type", "bash", "--output", "fixes.sh"]
        [done] = await self._oscap([command], QUICK_SECONDS)
        fixes = content.read_fixes(done.files.get("fixes.sh", b"").decode(errors="replace"))
        self._full_ids = list(fixes)
        self.fixes = {short_id(full_id): fix for full_id, fix in fixes.items()}
        if done.status == 0 and self.fixes:
            return
        info = await self.host.run(["oscap", "info", "--profiles", self.datastream], QUICK_SECONDS)
        ids = [line.split(":")[0].split("_profile_")[-1] for line in info.stdout.splitlines()]
        if info.status or not ids:
            raise UsageError(
                f"{self.datastream} is not SCAP content with profiles: {_complaint(info)}",
                "Set FORGE_CONTENT to a datastream, such as ssg-rl9-ds.xml.",
            )
        if self.tailoring:
            raise UsageError(
                f"FORGE_TAILORING selects no rule of {self.datastream}: {_complaint(done)}",
                "Use a tailoring file that was made for this content.",
            )
        raise UsageError(
            f"{self.datastream} has no profile {self.profile!r} that selects rules.",
            f"Set FORGE_PROFILE to one of: {', '.join(ids)}.",
        )

    async def _oscap(
        self, commands: Sequence[Sequence[str]], seconds: float, excerpt: bytes | None = None
    ) -> list[Completed]:
        common = ["--skip-validation", "--profile", self.profile]
        inputs = {_CONTENT: excerpt} if excerpt else {}
        if self.tailoring:
            common += ["--tailoring-file", _TAILORING]
            inputs[_TAILORING] = self.tailoring
        common.append(_CONTENT if excerpt else self.datastream)
        argvs = [["oscap", "xccdf", *command, *common] for command in commands]
        outputs = [_RESULTS, _ARF, "*.result.xml", "fixes.sh"]
        return await self.host.run_together(argvs, seconds, inputs, outputs)


def _named(full_ids: Sequence[str]) -> list[str]:
    return [word for full_id in full_ids for word in ("--rule", full_id)]


def _merged(documents: Sequence[etree._Element]) -> Results:
    return {rule: result for part in documents for rule, result in read_results(part).items()}


async def scanner_version(host: Host) -> str:
    done = await host.run(["oscap", "--version"], QUICK_SECONDS)
    if done.status:
        raise ForgeError(
            f"oscap is not installed on {host.account.name}, or does not start.",
            "Run there: dnf install openscap-scanner scap-security-guide",
        )
    return done.stdout.partition("\n")[0]


def _complaint(done: Completed) -> str:
    return text.shorten(" ".join(done.stderr.split()), 120)


async def _discover_content(host: Host) -> str:
    release = await host.run(["bash", "-c", '. /etc/os-release; echo "$ID"'], QUICK_SECONDS)
    name = CONTENT_BY_OS.get(release.stdout.strip(), CONTENT_BY_OS["rocky"])
    return f"{CONTENT_FOLDER}/{name}"
