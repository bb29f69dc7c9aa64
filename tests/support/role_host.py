"""A host in memory for the Ansible role's steps. It answers the helper's requests, and plays oscap.

A script is a list of words: `pass:RULE`, `fail:RULE`, `write:PATH`, `harm` (the app is down),
`costly` (it loses a setting), `unroute` (it ends a use) and `shadow:RULE` (another line wins). Each
script writes `FILE`. `error:RULE` breaks a check, and `replace` changes a line of the site's.
"""

import copy
import json
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

from gemma_forge.engine.inputs import RuleInfo
from gemma_forge.engine.rollout_plan import (
    FORMAT,
    ChangeStep,
    ContentChoice,
    PlannedFix,
    RolloutPlan,
)
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.role import rollout
from gemma_forge.on_host.role.request import Next, RoleRequest, Verb
from gemma_forge.protocol import codec
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages import (
    boot,
    changes,
    in_use,
    inspection,
    offenders,
    probing,
    session,
    undo,
)
from gemma_forge.protocol.messages.inspection import Enforcement, SettingStatus
from gemma_forge.protocol.places import Place
from tests.support.fake_host import RUNNING

CONTENT, FILE = "/content/ds.xml", "/etc/stig"
SECRET = "hunter2"  # in all that the host quotes
REQUEST = RoleRequest(
    verb=Verb.APPLY,
    step=0,
    rollout="first",
    lease=120,
    boot_seconds=90,
    fix_seconds=1,
    content="",
    health_url="",
    health_command="check-app",
    app_units=(),
    app_data=(),
    allow_reboot=True,
    rehearsal=False,
    target="web2",
    time="",
    today="2027-01-15",
)


def change(number=1, source=FixSource.VENDOR, *, scripts, **fields):
    """Return a step with a fix for each rule of `scripts`."""
    fixes = tuple(PlannedFix((rule,), source, (script,)) for rule, script in scripts.items())
    return ChangeStep("run", number, "", fixes, **fields)


@dataclass
class State:
    """What a checkpoint saves."""

    results: dict[str, str]
    ran: list[str] = field(default_factory=list)
    shadowed: list[str] = field(default_factory=list)
    is_app_up: bool = True


class RoleHost:
    """`asked` has every request. `story` has only the scans, as lists of rules, and the scripts."""

    def __init__(self, failing=(), passing=()):
        self.state = State(dict.fromkeys(failing, "fail") | dict.fromkeys(passing, "pass"))
        self.saved, self.kept, self.asked, self.story = None, [], [], []
        self.boot, self.claimed = "boot 1", {}
        self.units = {"app.service": RUNNING, "other.service": RUNNING}
        self.why_no_guard = None
        self.uses = {}  # by rule, the evidence of use against it
        self.checkpoints = mock.create_autospec(Checkpoints, instance=True)

    def plan(self, *steps, **fields):
        """Write plan.json. Unless `rules` says otherwise, each rule's description names `FILE`."""
        rules = tuple(RuleInfo(rule, described_paths=(FILE,)) for rule in self.state.results)
        plan = RolloutPlan(FORMAT, steps, {"run": ContentChoice(CONTENT, "stig")}, "ssg_", rules)
        Path("plan.json").write_text(json.dumps(codec.to_json(replace(plan, **fields))))

    async def take(self, verb, step=0, **variables):
        """Answer one request. Like the helper as it ends, restore a change that has no verdict."""
        request = replace(REQUEST, verb=verb, step=step, **variables)
        self.checkpoints.hand_over.reset_mock()
        was_open = self.saved is not None
        try:
            return await rollout.answer(request, Path(), self, self.checkpoints)
        except Exception:
            if not was_open:
                self._restore()
            raise

    async def roll_out(self, step=0, **variables):
        """Apply a change and keep it if it is left open, as the role's tasks do."""
        answer = await self.take(Verb.APPLY, step, **variables)
        assert self.checkpoints.hand_over.called == (answer.next is Next.JUDGE_CHANGE)
        if answer.next is Next.JUDGE_CHANGE:
            await self.take(Verb.KEEP, step, **variables)
        assert self.saved is None
        return answer.message

    def was_asked(self, kind):
        return [request for request in self.asked if isinstance(request, kind)]

    async def ask(self, request):
        self.asked.append(request)
        return {
            session.ClaimHost: self._claim,
            session.ReadIdentity: lambda _: session.Identity("two", "web2.site.example"),
            offenders.ReadInventory: lambda _: (),
            session.RunCommands: self._run_commands,
            changes.TakeCheckpoint: self._take_checkpoint,
            changes.RunFix: self._run_fix,
            changes.ReadDifferences: self._differences,
            changes.ReadChangedFiles: lambda _: (),
            changes.RestoreFixes: lambda _: False,
            changes.RestoreCheckpoint: self._restore,
            changes.KeepChange: self._keep,
            changes.ListNotices: lambda _: (),
            changes.ForgetNotices: lambda _: None,
            undo.ListKept: lambda _: tuple(self.kept),
            inspection.CheckEnforcement: self._enforcement,
            in_use.FindUses: self._find_uses,
            probing.ReadUnits: lambda _: dict(self.units),
            probing.AskPorts: lambda _: (),
            probing.PredictFaults: lambda _: probing.FutureFaults(),
            probing.LoadConfiguration: lambda _: None,
            boot.GuardBoot: lambda _: self.why_no_guard,
        }[type(request)](request)

    def _claim(self, _):
        state = {"change_open": self.saved is not None, "watched": True} | self.claimed
        return session.ClaimAnswer(session.Access.MINE, self.boot, **state)

    def _run_commands(self, request):
        [argv] = request.argvs
        if argv[0] != "oscap":
            return (session.Completed(int(not self.state.is_app_up), SECRET),)

        def after(option):
            return [b.removeprefix("ssg_") for a, b in pairwise(argv) if a == option]

        rules = after("--rule") or [r for r in self.state.results if r not in after("--skip-rule")]
        self.story.append(rules)
        results = "".join(
            f'<rule-result idref="ssg_{r}"><result>{self.state.results[r]}</result></rule-result>'
            for r in rules
        )
        document = f"<b><TestResult>{results}</TestResult></b>".encode()
        return (session.Completed(2, files={"results.xml": document}),)

    def _take_checkpoint(self, _):
        assert self.saved is None
        self.saved = copy.deepcopy(self.state)

    def _run_fix(self, request):
        assert self.saved is not None
        self.story.append(request.script)
        self.state.ran.append(request.script)
        effects = []
        for verb, _, argument in (word.partition(":") for word in request.script.split()):
            if verb in ("pass", "fail", "error"):
                self.state.results[argument] = verb
            elif verb == "harm":
                self.state.is_app_up = False
            elif verb == "shadow":
                self.state.shadowed.append(argument)
            elif verb == "unroute" and request.guards_uses:
                effects.append(changes.SideEffect("would stop routing", True, ends_use=True))
            elif verb == "replace":
                places = (Place("/etc/site", 3),)
                said = f"changes `{SECRET}`"
                effects.append(changes.SideEffect(said, False, "", places, takes_sites_lines=True))
            elif verb == "costly":
                effects.append(changes.SideEffect(f"loses `{SECRET}`", True, "/etc/site:2"))
        touched = _written([request.script])
        return changes.FixResult(0, SECRET, touched=touched, side_effects=tuple(effects))

    def _find_uses(self, request):
        return {rule.id: self.uses[rule.id] for rule in request.rules if rule.id in self.uses}

    def _differences(self, _):
        return changes.Differences(_written(self.state.ran[len(self.saved.ran) :]))

    def _enforcement(self, _):
        shadowed = Enforcement(
            SettingStatus.OVERRIDDEN, f"it has {SECRET}", (Place("/etc/site", 1),)
        )
        return dict.fromkeys(self.state.shadowed, shadowed)

    def _restore(self, _=None):
        self.state, self.saved = self.saved or self.state, None
        return ()

    def _keep(self, request):
        self.saved = None
        self.kept += [undo.Kept(f"kept {len(self.kept)}", label) for label in request.labels]


def _written(scripts):
    words = " ".join(scripts).split()
    return (FILE, *(word.removeprefix("write:") for word in words if word.startswith("write:")))
