"""A host that exists only in memory, for tests of the logic above the target.

A script is a list of words: `pass:RULE`, `fail:RULE`, `harm` (the app is down), `mine` (harm that
only the full probes see), `cut`, `exit:N`, `atboot:RULE`, `costly` (it loses a setting),
`stray` (it does what no model may), `shadow:RULE` and `unshadow:RULE` (another line wins), `late`
(the app is down after a boot), `dropin` (it would start in a new way).
What depends on a real host is tested on the lab.
"""

import copy
from types import SimpleNamespace

from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.on_host.inspection.in_force import Enforcement, SettingStatus
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.remediation.target import Target
from gemma_forge.remote.channel import ConnectionLostError
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.remote.identity import Identity
from gemma_forge.remote.probes import Prober
from gemma_forge.remote.replies import (
    Completed,
    Differences,
    FoundLine,
    FutureFaults,
    Kept,
    Readiness,
    RuleLines,
    Share,
    SideEffect,
)
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.oval.conditions import Condition, Subject, Unmet
from gemma_forge.scap.scanning.scans import FirstScan, FullScan
from gemma_forge.settings import load_settings

RUNNING = {"running": True, "failed": False, "wanted": True}
FAILED = {"running": False, "failed": True, "wanted": True}


class MachineProber(Prober):
    """The real baselines and comparisons, with no pauses and no network."""

    def __init__(self, machine, _settings=None):
        super().__init__(machine, load_settings(health_url="http://app.invalid/"))

    async def _run(self, checks):
        return tuple([self._probe(name, await check()) for name, check in checks.items()])

    async def _log_in(self):
        return []

    async def _fetch_url(self, is_cut_off=None):
        return [Fault("HTTP 502")] if self._host.state["harmed"] else []


class Machine:
    """Plays the host and the scanner. `fixes` maps each finding to its vendor fix."""

    datastream, profile, tailoring, content_digest = "/ds.xml", "stig", None, "first content"

    def __init__(self, fixes, reboot=(), noise="", stig_ids=None, host_id="one"):
        self.fixes, self.noise, self.host_id = dict(fixes), noise, host_id
        self.need_reboot, self.stig_ids = reboot, stig_ids or {}
        self.state = {"results": dict.fromkeys(fixes, Result.FAIL), "ran": []}
        self.state |= {"harmed": False, "mined": False, "shadowed": set(), "read": set()}
        self.saved = None
        self.boot, self.name = "first", "web1"
        self.on_host = []
        self.unrestorable = []
        self.untold = []
        self.all_units = {"app.service": RUNNING, "other.service": RUNNING}
        self.down_after_reboot = []
        self.left_out = ()  # by a tailoring
        self.files = {}  # lines, by path
        self.version, self.checks = "0.1", {}  # of the content; its checks' digests
        self.before_request = lambda name: None
        self.account = SimpleNamespace(
            name="world", is_root=False, password_has_worked=True, redact=str
        )

    def target(self):
        return Target(self, MachineScanner(self), MachineProber(self))

    @property
    def rules(self):
        return {
            name: Rule(
                *(name, name, f"Title of {name}", f"Edit /etc/stig. {self.noise}", "", {}, fix),
                fix_needs_reboot=name in self.need_reboot,
                severity="high" if "ssh" in name else "low",
                stig_ids=tuple(self.stig_ids.get(name, ())),
                demand=RuleSpec(paths=("/etc/stig",), words=(name,)) if self.files else RuleSpec(),
                check_digest=self.checks.get(name, "same"),
            )
            for name, fix in self.fixes.items()
        }

    async def claim(self, say, resuming=False):
        self.state, self.saved = self.saved or self.state, None

    async def claim_to_read(self):
        pass

    async def rule_lines(self, places):
        return {path: RuleLines("-rw------- 0:0", tuple(own)) for path, own in self.files.items()}

    async def identity(self):
        return Identity(host_id=self.host_id, host_name=self.name)

    async def readiness(self):
        return Readiness(needed_bytes=0, free_bytes=1, fault=None)

    async def units(self):
        return dict(self.all_units)

    async def outlook(self):
        faults = {"next restart": [], "next boot": ["fstab"] * self.state["mined"]}
        starts = {"app.service": str(any("dropin" in script for script in self.state["ran"]))}
        return FutureFaults(faults=faults, starts=starts)

    async def checkpoint(self, reboot_after=()):
        assert self.saved is None
        self.saved, self.on_trial = copy.deepcopy(self.state), reboot_after

    async def restore_when_reachable(self, say):
        self.before_request("restore")
        self.state, self.saved = self.saved or self.state, None
        if self.unrestorable:
            raise HostNeedsPersonError(f"Still different: {self.unrestorable}", "Look.")

    async def take_out(self, scripts):
        """All its fixes write one file."""
        return False

    async def restore(self):
        """After a reboot."""
        await self.take_back({kept.name: Share() for kept in self.on_trial})
        self.state["harmed"], self.saved = False, None

    async def outputs_of(self, commands):
        return [f"output of {command[:20]}" for command in commands]

    async def unreachable(self, servers):
        return []

    async def prove_password(self):
        pass

    async def enforcement(self, demands, unloaded):
        shadowed = Enforcement(SettingStatus.OVERRIDDEN, "a line wins, from /etc/site:1")
        found = dict.fromkeys(
            self.state["read"], Enforcement(SettingStatus.IN_FORCE, "/etc/stig:1 holds")
        )
        return found | dict.fromkeys(self.state["shadowed"], shadowed)

    async def keep(self, *labels):
        self.before_request("keep")
        self.saved = None
        for label in labels:
            self.on_host.append(Kept(name=f"{label.run_id} {label.fixes}", label=label, paths=()))
        self.before_request("after keep")

    async def kept(self):
        return list(self.on_host)

    async def preview_undo(self, shares, held):
        return SimpleNamespace(obstacles=[], effects=[], leftovers={}, in_doubt={})

    async def take_back(self, shares):
        """The rules that the fixes closed fail again, unless a script that stays closes them."""
        staying, going = [], []
        for kept in self.on_host:
            fixes, share = list(enumerate(kept.label.fixes)), shares.get(kept.name)
            gone = [n for n, _ in fixes if share and (share.fixes is None or n in share.fixes)]
            going += [fix.script for n, fix in fixes if n in gone]
            if not share or share.fixes is not None:
                rest = {"fixes": tuple(fix for n, fix in fixes if n not in gone)}
                staying.append(
                    kept.model_copy(update={"label": kept.label.model_copy(update=rest)})
                )
        self.on_host = staying
        for script in going:
            self.state["ran"].remove(script)
        for word in " ".join(going).split():
            if (
                word.startswith(("pass:", "atboot:"))
                and word not in " ".join(self.state["ran"]).split()
            ):
                self.state["results"][word.partition(":")[2]] = Result.FAIL
        return [], []

    async def reboot(self):
        self.boot += " again"
        self.all_units |= dict.fromkeys(self.down_after_reboot, FAILED)
        for verb, _, rule in (word.partition(":") for word in " ".join(self.state["ran"]).split()):
            if verb == "atboot":
                self.state["results"][rule] = Result.PASS
            self.state["harmed"] |= verb == "late"
        return SimpleNamespace(change_open=True, restoring=False, trial_boot=False)

    async def guard_boot(self):
        return None

    async def start_anew(self, unit):
        return False

    async def notices(self):
        return self.untold

    async def forget_notices(self):
        self.untold = []

    async def load_configuration(self, paths):
        pass

    async def run_fix(self, script, source, demand=None):
        assert self.saved is not None
        self.before_request("run_fix")
        self.state["ran"].append(script)
        status, effects = 0, []
        for verb, _, argument in (word.partition(":") for word in script.split()):
            if verb in ("pass", "fail"):
                self.state["results"][argument] = Result(verb)
            if verb in ("costly", "stray"):
                effects.append(
                    SideEffect(f"is {verb} at /etc/site:2", source.is_by_model or verb == "costly")
                )
            if verb.endswith("shadow"):
                self.state["read"].add(argument)
                getattr(self.state["shadowed"], "add" if verb == "shadow" else "discard")(argument)
            if verb == "cut":
                raise ConnectionLostError("world")
            self.state["harmed"] |= verb == "harm"
            self.state["mined"] |= verb == "mine"
            status = int(argument) if verb == "exit" and argument else status
        return Completed(
            status,
            self.noise,
            "",
            touched=("/etc/stig", *["/etc/systemd/system/app.service.d/a"] * ("dropin" in script)),
            diffs=self._diffs([script]),
            side_effects=tuple(effects),
        )

    async def inspect(self, what, name):
        return f"{what} {name} {self.noise}"

    async def search(self, path, words):
        return [FoundLine(path, n, f"line {n} of {words}") for n in range(1, 201)]

    async def differences(self):
        return Differences(files=("/etc/stig",))

    async def diffs(self, paths):
        return self._diffs(self.state["ran"][len(self.saved["ran"]) :])

    def _diffs(self, scripts):
        lines = ("@@ -0,0 +1 @@", *(f"+{script} {self.noise[:200]}" for script in scripts))
        return (
            FileDiff(path="/etc/stig", old_access=None, new_access="-rw------- 0:0", lines=lines),
        )


class MachineScanner:
    def __init__(self, machine, *_setup):
        self._machine = machine
        self.datastream, self.profile, self.tailoring = machine.datastream, machine.profile, None
        self.tailored, self.benchmark = "", None
        self.fixes = {r: fix for r, fix in machine.fixes.items() if r not in machine.left_out}
        self.identity = f"{machine.content_digest} without {machine.left_out}"

    async def fetch_content(self):
        pass

    async def first_scan(self, as_evidence=False, known=None):
        machine, results = self._machine, await self.scan()
        assumed = tuple(known.assumed) if known and known.fits(results) else ()
        results |= {rule: known.results[rule] for rule in assumed}
        arf = arf_of(results, machine.stig_ids) if as_evidence else None
        about = {"content": machine.rules, "host_name": machine.name}
        return FirstScan(results, arf, assumed=assumed, **about, content_version=machine.version)

    async def scan(self, only=()):
        self._machine.before_request("scan")
        results = self._machine.state["results"]
        return {name: results[name] for name in [rule.id for rule in only] or self.fixes}

    async def scan_as_evidence(self):
        results = await self.scan()
        return FullScan(results, arf_of(results, self._machine.stig_ids))

    async def fails_on_live_state_only(self, rule):
        return any(f"atboot:{rule.id}" in script for script in self._machine.state["ran"])

    def depends_on(self, path):
        return False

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
