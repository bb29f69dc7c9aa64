"""A host that exists only in memory. It answers the requests that the real helper answers.

A script is a list of words: `pass:RULE`, `fail:RULE`, `harm` (the app is down), `mine` (harm that
only the full probes see), `cut`, `exit:N`, `atboot:RULE`, `costly` (it loses a setting),
`stray` (it does what no model may), `shadow:RULE` and `unshadow:RULE` (another line wins), `late`
(the app is down after a boot), `dropin` (it would start in a new way), `unroute` (it ends a use).

A test changes an answer by replacing its method. `make lint` checks this file with mypy. What
depends on a real host is tested on the lab.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypedDict

from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.link import ConnectionLostError, Reply, Request, Router
from gemma_forge.protocol.messages.boot import GuardBoot, IsRelabelDue, RebootHost, WhyNoBootGuard
from gemma_forge.protocol.messages.changes import (
    ChangedFile,
    Differences,
    FileVersion,
    FixResult,
    ForgetNotices,
    KeepChange,
    ListNotices,
    Notice,
    ReadChangedFiles,
    ReadDifferences,
    RestoreCheckpoint,
    RestoreFixes,
    RunFix,
    SideEffect,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.forecast import DescribeExposure, FindLags, Lag
from gemma_forge.protocol.messages.in_use import FindUses
from gemma_forge.protocol.messages.inspection import (
    CheckEnforcement,
    Enforcement,
    FindUnreachable,
    FoundLine,
    Inspect,
    Inspected,
    ReadRuleLines,
    RuleLines,
    Search,
    SettingStatus,
)
from gemma_forge.protocol.messages.offenders import Item, ReadInventory
from gemma_forge.protocol.messages.probing import (
    AskPorts,
    FutureFaults,
    LoadConfiguration,
    PredictFaults,
    ReadUnits,
    RestartUnit,
    UnitStatus,
)
from gemma_forge.protocol.messages.session import (
    Access,
    CheckReadiness,
    ClaimAnswer,
    ClaimHost,
    Completed,
    Identity,
    ReadIdentity,
    Readiness,
    RunCommands,
)
from gemma_forge.protocol.messages.undo import (
    Kept,
    ListKept,
    ListTakenBack,
    PreviewUndo,
    UndoFixes,
    UndoPreview,
    UndoResult,
    UndoSelection,
)
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.results import Result
from gemma_forge.remote.host import Host
from gemma_forge.remote.ssh import Account
from gemma_forge.settings import load_settings

RUNNING = UnitStatus(running=True, wanted=True)
FAILED = UnitStatus(failed=True, wanted=True)
CLOSED = "-rw------- 0:0"


class State(TypedDict):
    """What a checkpoint saves."""

    results: dict[str, Result]
    ran: list[str]
    harmed: bool
    mined: bool
    shadowed: set[str]
    read: set[str]


class FakeHost:
    def __init__(self, failing: Iterable[str], noise: str = "", host_id: str = "one") -> None:
        self.noise, self.host_id = noise, host_id
        results = dict.fromkeys(failing, Result.FAIL)
        self.state = State(
            results=results, ran=[], harmed=False, mined=False, shadowed=set(), read=set()
        )
        self.saved: State | None = None
        self.on_trial: Sequence[str] = ()  # the kept changes that the open checkpoint reboots with
        self.has_rebooted = False  # under the open checkpoint
        self.boot, self.name = "first", "web1"
        self.on_host: list[Kept] = []
        self.unrestorable: list[str] = []
        self.untold: list[Notice] = []
        self.all_units = {"app.service": RUNNING, "other.service": RUNNING}
        self.down_after_reboot: list[str] = []
        self.why_no_boot_guard: str | None = None
        self.uses: dict[str, str] = {}  # by rule, the evidence of use against it
        self.lags: dict[str, tuple[Lag, ...]] = {}  # by rule
        self.files: dict[str, list[str]] = {}  # lines, by path
        self.taken_back: set[str] = set()
        self.inventory: list[Item] = []
        self.before_request: Callable[[str], object] = lambda name: None
        self.account = Account(load_settings(target="world"))
        self.account.password_has_worked = True

    def client(self) -> Host:
        """Return the product's own client, with this host in place of SSH."""
        return Host(load_settings(), transport=self)

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def ask(self, request: Request[Reply]) -> Reply:
        routes = [
            ClaimHost.answered_by(self.claim),
            ReadIdentity.answered_by(self.identity),
            CheckReadiness.answered_by(lambda _: Readiness(0, 1, None)),
            RunCommands.answered_by(self.run),
            TakeCheckpoint.answered_by(self.checkpoint),
            RunFix.answered_by(self.run_fix),
            ReadDifferences.answered_by(self.differences),
            ReadChangedFiles.answered_by(self.changed_files),
            RestoreFixes.answered_by(lambda _: False),  # all its fixes write one file
            RestoreCheckpoint.answered_by(self.restore),
            KeepChange.answered_by(self.keep),
            ListNotices.answered_by(lambda _: tuple(self.untold)),
            ForgetNotices.answered_by(lambda _: self.untold.clear()),
            ListKept.answered_by(lambda _: tuple(self.on_host)),
            ListTakenBack.answered_by(lambda _: tuple(sorted(self.taken_back))),
            PreviewUndo.answered_by(self.preview_undo),
            UndoFixes.answered_by(self.undo),
            GuardBoot.answered_by(lambda _: self.why_no_boot_guard),
            WhyNoBootGuard.answered_by(lambda _: self.why_no_boot_guard),
            IsRelabelDue.answered_by(lambda _: False),
            RebootHost.answered_by(self.reboot),
            ReadUnits.answered_by(self.units),
            AskPorts.answered_by(lambda _: ()),
            PredictFaults.answered_by(self.predict_faults),
            LoadConfiguration.answered_by(self.load_configuration),
            RestartUnit.answered_by(self.restart_unit),
            CheckEnforcement.answered_by(self.enforcement),
            ReadRuleLines.answered_by(self.rule_lines),
            ReadInventory.answered_by(lambda _: tuple(self.inventory)),
            FindLags.answered_by(lambda _: self.lags),
            DescribeExposure.answered_by(lambda request: f"its {request.exposure.value} is fine"),
            FindUses.answered_by(self.find_uses),
            FindUnreachable.answered_by(lambda _: ()),
            Inspect.answered_by(self.inspect),
            Search.answered_by(self.search),
        ]
        return Router(routes).answer(request)

    def claim(self, _: ClaimHost) -> ClaimAnswer:
        """Only a reboot's checkpoint stays open. The watchdog has restored any other."""
        if not self.has_rebooted:
            self.state, self.saved = self.saved or self.state, None
        return ClaimAnswer(Access.MINE, self.boot, change_open=bool(self.saved), watched=True)

    def identity(self, _: ReadIdentity) -> Identity:
        return Identity(self.host_id, self.name)

    def run(self, request: RunCommands) -> tuple[Completed, ...]:
        return tuple(Completed(0, f"output of {argv[-1][:20]}") for argv in request.argvs)

    def checkpoint(self, request: TakeCheckpoint) -> None:
        assert self.saved is None
        self.saved, self.on_trial = copy.deepcopy(self.state), request.reboot_after

    def run_fix(self, request: RunFix) -> FixResult:
        assert self.saved is not None
        self.before_request("run_fix")
        self.state["ran"].append(request.script)
        status, effects = 0, []
        for verb, _, argument in (word.partition(":") for word in request.script.split()):
            if verb in ("pass", "fail"):
                self.state["results"][argument] = Result(verb)
            if verb in ("costly", "stray"):
                is_forbidden = request.source.is_by_model or verb == "costly"
                place = Place("/etc/site", 2)
                effects.append(SideEffect(f"is {verb} at {place}", is_forbidden, places=(place,)))
            if verb == "unroute" and request.guards_uses:
                effects.append(SideEffect("would stop routing", True, ends_use=True))
            if verb.endswith("shadow"):
                self.state["read"].add(argument)
                self.state["shadowed"].discard(argument)
            if verb == "shadow":
                self.state["shadowed"].add(argument)
            if verb == "cut":
                raise ConnectionLostError("world")
            self.state["harmed"] |= verb == "harm"
            self.state["mined"] |= verb == "mine"
            status = int(argument) if verb == "exit" and argument else status
        touched = ["/etc/stig"]
        if "dropin" in request.script:
            touched.append("/etc/systemd/system/app.service.d/a")
        return FixResult(
            status,
            self.noise,
            touched=tuple(touched),
            changed_files=self._written_by([request.script]),
            side_effects=tuple(effects),
        )

    def differences(self, _: ReadDifferences) -> Differences:
        return Differences(files=("/etc/stig",))

    def changed_files(self, _: ReadChangedFiles) -> tuple[ChangedFile, ...]:
        assert self.saved is not None
        return self._written_by(self.state["ran"][len(self.saved["ran"]) :])

    def _written_by(self, scripts: Sequence[str]) -> tuple[ChangedFile, ...]:
        noise = self.noise[:200].replace("\n", " ")
        text = "".join(f"{script} {noise}\n" for script in scripts)
        return (ChangedFile("/etc/stig", None, FileVersion(CLOSED, text)),)

    def restore(self, _: RestoreCheckpoint) -> tuple[str, ...]:
        if self.has_rebooted:
            self.undo(UndoFixes(dict.fromkeys(self.on_trial, UndoSelection())))
            self.state["harmed"] = False
        else:
            self.before_request("restore")
            self.state = self.saved or self.state
        self.saved, self.has_rebooted = None, False
        return tuple(self.unrestorable)

    def keep(self, request: KeepChange) -> None:
        fixed = (r for label in request.labels for fix in label.fixes for r in fix.rule_ids)
        self.taken_back = self.taken_back.union(request.undone).difference(fixed)
        self.before_request("keep")
        self.saved, self.has_rebooted = None, False
        self.on_host += [Kept(f"{label.run_id} {label.fixes}", label) for label in request.labels]
        self.before_request("after keep")

    def preview_undo(self, _: PreviewUndo) -> UndoPreview:
        return UndoPreview()

    def undo(self, request: UndoFixes) -> UndoResult:
        """The rules that the fixes closed fail again, unless a script that stays closes them."""
        staying, going = [], []
        for kept in self.on_host:
            fixes, selection = list(enumerate(kept.label.fixes)), request.selections.get(kept.name)
            gone = [
                n
                for n, _ in fixes
                if selection and (selection.fixes is None or n in selection.fixes)
            ]
            going += [fix.script for n, fix in fixes if n in gone]
            if not selection or selection.fixes is not None:
                rest = tuple(fix for n, fix in fixes if n not in gone)
                staying.append(replace(kept, label=replace(kept.label, fixes=rest)))
        self.on_host = staying
        for script in going:
            self.state["ran"].remove(script)
        for word in " ".join(going).split():
            if word.startswith(("pass:", "atboot:")) and word not in self._words_run():
                self.state["results"][word.partition(":")[2]] = Result.FAIL
        return UndoResult()

    def reboot(self, _: RebootHost) -> None:
        self.boot += " again"
        self.has_rebooted = True
        self.all_units |= dict.fromkeys(self.down_after_reboot, FAILED)
        for word in self._words_run():
            if word.startswith("atboot:"):
                self.state["results"][word.partition(":")[2]] = Result.PASS
            self.state["harmed"] |= word == "late"

    def _words_run(self) -> list[str]:
        return " ".join(self.state["ran"]).split()

    def units(self, _: ReadUnits) -> dict[str, UnitStatus]:
        return dict(self.all_units)

    def predict_faults(self, _: PredictFaults) -> FutureFaults:
        faults = {"next restart": [], "next boot": [Fault("fstab")] if self.state["mined"] else []}
        starts = {"app.service": str(any("dropin" in script for script in self.state["ran"]))}
        return FutureFaults(faults, starts)

    def load_configuration(self, _: LoadConfiguration) -> None:
        pass

    def restart_unit(self, _: RestartUnit) -> bool:
        return False

    def enforcement(self, _: CheckEnforcement) -> dict[str, Enforcement]:
        holds = Enforcement(SettingStatus.IN_FORCE, "/etc/stig:1 holds")
        place = Place("/etc/site", 1)
        shadowed = Enforcement(SettingStatus.OVERRIDDEN, f"a line wins, from {place}", (place,))
        return {
            r: shadowed if r in self.state["shadowed"] else holds
            for r in self.state["read"] | self.state["shadowed"]
        }

    def find_uses(self, request: FindUses) -> dict[str, str]:
        return {rule.id: self.uses[rule.id] for rule in request.rules if rule.id in self.uses}

    def rule_lines(self, _: ReadRuleLines) -> dict[str, RuleLines]:
        return {path: RuleLines(CLOSED, tuple(own)) for path, own in self.files.items()}

    def inspect(self, request: Inspect) -> Inspected:
        output = f"{request.topic} {request.name} {self.noise}"
        return Inspected(output, reachable=output if request.topic == "ports" else "")

    def search(self, request: Search) -> tuple[FoundLine, ...]:
        return tuple(
            FoundLine(request.path, n, f"line {n} of {request.words}") for n in range(1, 201)
        )
