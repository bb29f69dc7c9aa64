"""The fake host together with a scanner and a prober for it."""

import functools

from gemma_forge.engine.prober import HealthSettings, OutsideProbes, Prober
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.remediation.target import Target
from gemma_forge.remote.probes import screened
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.oval.conditions import Condition, Subject, Unmet
from gemma_forge.scap.scanning.scans import FirstScan, FullScan
from tests.support.fake_host import FakeHost


class MachineUrl:
    def __init__(self, machine):
        self._machine = machine

    async def fault(self, is_cut_off=None):
        return Fault("HTTP 502") if self._machine.state["harmed"] else None


async def _log_in():
    return None


class MachineProber(Prober):
    """The real baselines and comparisons, with no pauses and no network."""

    def __init__(self, host, _settings=None, checks=None):
        self.url = MachineUrl(host._transport)
        outside, screen = (
            OutsideProbes(_log_in, self.url),
            functools.partial(screened, host.account),
        )
        super().__init__(host, HealthSettings(checks=checks or {}), outside=outside, screen=screen)

    async def _run(self, checks):
        return tuple([self._probe(check.name, await check.find_faults()) for check in checks])


class Machine(FakeHost):
    """Plays the host and the scanner. `fixes` maps each finding to its vendor fix."""

    datastream, profile, tailoring, content_digest = "/ds.xml", "stig", None, "first content"

    def __init__(self, fixes, reboot=(), noise="", stig_ids=None, host_id="one"):
        super().__init__(fixes, noise, host_id)
        self.fixes, self.need_reboot, self.stig_ids = dict(fixes), reboot, stig_ids or {}
        self.left_out = ()  # by a tailoring
        self.version, self.checks = "0.1", {}  # of the content; its checks' digests
        self.offenders = {}  # by rule
        self.error_causes = {}  # by rule, for those whose result is an error

    def target(self):
        host = self.client()
        return Target(host, MachineScanner(host), MachineProber(host))

    @property
    def rules(self):
        return {
            name: Rule(
                *(name, name, f"Title of {name}", f"Edit /etc/stig. {self.noise}", "", {}, fix),
                fix_needs_reboot=name in self.need_reboot,
                severity="high" if "ssh" in name else "low",
                stig_ids=tuple(self.stig_ids.get(name, ())),
                spec=RuleSpec(paths=("/etc/stig",), words=(name,)) if self.files else RuleSpec(),
                check_digest=self.checks.get(name, "same"),
            )
            for name, fix in self.fixes.items()
        }


class MachineScanner:
    def __init__(self, host, *_setup):
        machine = self._machine = host._transport
        self.datastream, self.profile, self.tailoring = machine.datastream, machine.profile, None
        self.tailored, self.benchmark = "", None
        self.fixes = {r: fix for r, fix in machine.fixes.items() if r not in machine.left_out}
        self._identity = f"{machine.content_digest} without {machine.left_out}"

    async def identity(self):
        return self._identity

    async def first_scan(self, as_evidence=False, known=None):
        machine, results = self._machine, await self.scan()
        assumed = tuple(known.assumed) if known and known.fits(results) else ()
        results |= {rule: known.results[rule] for rule in assumed}
        arf = arf_of(results, machine.stig_ids) if as_evidence else None
        about = {"content": machine.rules, "host_name": machine.name}
        about["error_causes"] = machine.error_causes
        return FirstScan(results, arf, assumed=assumed, **about, content_version=machine.version)

    async def scan(self, only=()):
        self._machine.before_request("scan")
        results = self._machine.state["results"]
        return {name: results[name] for name in [rule.id for rule in only] or self.fixes}

    async def scan_as_evidence(self):
        results = await self.scan()
        arf = arf_of(results, self._machine.stig_ids)
        return FullScan(results, arf, error_causes=self._machine.error_causes)

    async def offenders(self, rule_ids):
        return {r: tuple(self._machine.offenders.get(r, ())) for r in rule_ids}

    async def fails_on_live_state_only(self, rule):
        return any(f"atboot:{rule.id}" in script for script in self._machine.state["ran"])

    async def unmet(self, rule):
        """A script's `step` is one of the two things that a rule still needs."""
        state = self._machine.state
        need = Condition(Subject.OTHER, f"the setting is absent {self._machine.noise}")
        size = 2 - any("step" in script for script in state["ran"])
        return Unmet(((need,) * size,) if state["results"][rule.id] is Result.FAIL else ())


def arf_of(results, stig_ids):
    references = {
        r: "".join(f"<reference>{i}</reference>" for i in ids) for r, ids in stig_ids.items()
    }
    rules = "".join(f'<Rule id="{r}">{named}</Rule>' for r, named in references.items())
    found = "".join(
        f'<rule-result idref="{r}"><result>{result}</result></rule-result>'
        for r, result in results.items()
    )
    return f"<arf>{rules}<TestResult>{found}</TestResult></arf>".encode()


def sound(*names):
    return {name: f"pass:{name}" for name in names}
