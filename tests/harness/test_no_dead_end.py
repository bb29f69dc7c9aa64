"""Whatever the agents have called, a way on is named and accepted, and the run gets to its end."""

import inspect
import itertools
import random
import re
from functools import partial
from types import SimpleNamespace

import pytest

from gemma_forge.harness.tools import architect, auditor, worker
from gemma_forge.harness.tools.guard import GuardedTool
from gemma_forge.harness.turns import Turns
from gemma_forge.record.enums import Mode, RunStatus
from gemma_forge.remediation.planning import offers
from gemma_forge.run.options import Options
from gemma_forge.settings import Role
from tests.support.runs import recorded_run, run
from tests.support.scripted import (
    CHECK,
    FINISH,
    KEEP,
    REVERT,
    VENDOR,
    call,
    last_message,
    prose,
    select,
    whole_text,
)
from tests.support.wording import WORDING
from tests.support.world import World, sound

# With every kind of stage, prerequisite and obstacle that order.toml has.
RULES = """package_aide_installed aide_build_database aide_verify_acls mount_option_dev_shm_nodev
    mount_option_dev_shm_nosuid partition_for_home sudo_remove_nopasswd audit_rules_immutable
    audit_rules_time sshd_a sshd_b sshd_c sshd_disable_root_login disa_RHEL-09-000001""".split()
EFFECTS = ["pass:{0}"] * 3 + ["pass:{0} harm", "pass:{0} mine", "pass:{0} fail:{1}", "litter"]
EFFECTS += ["pass:{0} stray", "pass:{0} costly", "pass:{0} shadow:{0}", "pass:{0} cut", "exit:1"]
EFFECTS += ["pass:{0} breaks"] * 3
MOST_CALLS = 600


class OddWorld(World):
    """A host drawn by chance. If its account is root, some fixes would lock the run out."""

    def __init__(self, rng):
        names = rng.sample(RULES, rng.randint(2, len(RULES)))
        fixes = {
            name: rng.choice(EFFECTS).format(name, rng.choice(names))
            if rng.random() < 0.8
            else None
            for name in names
        }
        self._is_root = rng.random() < 0.3
        options = {"tries": rng.choice([None, 1, 2]), "allow_reboot": rng.random() < 0.5}
        options["rehearsal"] = rng.random() < 0.7
        stig_ids = dict.fromkeys(["sudo_remove_nopasswd", RULES[-1]], ("RHEL-09-000001",))
        super().__init__(fixes, options=options, reboot=names[:1], stig_ids=stig_ids)
        if options["rehearsal"] and rng.random() < 0.5:  # or else each fix is, when its turn comes
            self.rehearse()

    def begin(self, *arguments):
        self.account.is_root = self._is_root
        super().begin(*arguments)


class Agents:
    """Calls the real tools, turn by turn, with no model in between."""

    def __init__(self, world, rng):
        self.world, self.rng, self.turns = world, rng, Turns(world.operations, WORDING)
        self._numbers = itertools.count()
        workers = partial(worker.tools, next_call=partial(self.turns.next_call, Role.WORKER))
        made = {Role.ARCHITECT: architect.tools, Role.WORKER: workers}
        self.tools = {
            role: {f.__name__: f for f in made.get(role, auditor.tools)(world.operations, own)}
            for role, own in WORDING.items()
        }

    async def call(self, name, **given):
        """Returns the result, and whether the same agent goes on."""
        role = self.turns.speaker
        if not self.turns.current:
            await self.turns.begin(role)
        turn, function = self.turns.current, self.tools[role][name]
        wanted = inspect.signature(function).parameters.values()
        needed = (one.name for one in wanted if one.default is one.empty)
        arguments = {key: self._any(key, name) for key in needed} | given
        turn.calls += 1
        context = SimpleNamespace(actions=SimpleNamespace())
        tool = GuardedTool(function, role, self.turns)
        result = await tool.run_async(args=arguments, tool_context=context)
        await self.turns.after_speaking(turn)
        return result, self.turns.current is turn

    def _any(self, key, tool):
        rng, rules, new = self.rng, list(self.world.fixes), f"new{next(self._numbers)}"
        offered = [offer.name for offer in offers.on_offer(self.world.worklist)]
        names = [*rules, *offered * 3, "*", "mount_*", "made_up"]
        assignment = self.world.operations.assignment
        own = assignment.rule_ids[0] if assignment else rules[0]
        script = f"{rng.choice(EFFECTS).format(own, rng.choice(rules))} {new}"
        known = {
            "rule_ids": rng.sample(names, rng.randint(1, 3)),
            "rule_id": rng.choice([*rules, *offered]),
            "fix_script": script,
            **{
                "path": "/etc/stig",
                "paths": ["/etc/stig"],
                "lines": [f" {script}"],
                "mode": "0600",
            },
            **{"what": "ports", "key": "name_servers", "port": "443/tcp", "right": "read"},
            "state": {"set_unit": "enabled", "set_port": "open"}.get(tool, "installed"),
        }
        return known.get(key, new)

    async def call_anything(self):
        names = list(self.tools[self.turns.speaker])
        likely = {"select_rules": 8, "apply_vendor_fix": 8, "apply_fix": 4, "add_line": 4}
        [name] = self.rng.choices(names, [likely.get(name, 1) for name in names])
        return await self.call(name)

    async def follow(self, told):
        """Make the last call that these words name. Returns the result."""
        cue = told.splitlines()[-1]
        name, subject = re.findall(r"[Cc]all (\w+)(?: for (\S+)\.)?", cue)[-1]
        given = {"defer_rule": {"rule_id": subject}, "ask_site": {"key": subject}}.get(name, {})
        if name == "select_rules":
            given = {"rule_ids": [self.rng.choice(re.findall(r"^- (\S+) \(", told, re.MULTILINE))]}
        result, _ = await self.call(name, **given)
        return result

    async def cue(self):
        if not self.turns.current:
            await self.turns.begin(self.turns.speaker)
        return self.turns.next_call(self.turns.speaker)


def is_refused(result):
    """A `finish` whose scan or reboot brings new work has made progress too."""
    return result.startswith("Refused") and "and these fail" not in result


@pytest.mark.parametrize("seed", range(60))
async def test_after_any_calls_the_named_ones_are_accepted_and_lead_to_the_end(seed):
    rng = random.Random(seed)
    world = OddWorld(rng)
    agents, arbitrary = Agents(world, rng), rng.randint(0, 80)
    for number in range(MOST_CALLS):
        if not agents.turns.speaker:
            break
        if number < arbitrary:
            result, goes_on = await agents.call_anything()
            if is_refused(result) and goes_on and rng.random() < 0.5:
                assert not is_refused(await agents.follow(result)), result
        else:
            cue = await agents.cue()
            assert not is_refused(await agents.follow(cue)), cue
    assert world.operations.finished
    assert "not_attempted" not in world.outcomes().values()
    assert (world.state["harmed"], world.state["mined"]) == (False, False)
    if world.rehearser:
        rules = (task.state for task in world.worklist.selected())
        assert all(rule.not_rehearsed for rule in rules if "breaks" in rule.kept_script)


@pytest.mark.parametrize("seed", range(15))
async def test_agents_that_never_follow_a_cue_also_get_to_the_end(seed):
    rng = random.Random(seed)
    agents = Agents(world := OddWorld(rng), rng)
    for _ in range(5 * MOST_CALLS):
        if agents.turns.speaker:
            await agents.call_anything()
    assert world.operations.finished


def by_the_evidence(request):
    if last_message(request).endswith("Call check_health."):
        return CHECK
    return REVERT if "broke the host." in last_message(request) else KEEP


async def test_two_fixes_that_were_reverted_together_and_are_selected_again(server):
    shm = ["mount_option_dev_shm_nodev", "mount_option_dev_shm_nosuid"]
    world = World({name: f"pass:{name} mine" for name in shm} | sound("sudo_remove_nopasswd"))
    server.play(
        architect=[select(*shm), select(*shm), select(shm[1]), select("sudo_*"), FINISH],
        worker=[VENDOR],
        auditor=[by_the_evidence],
    )
    await run(world, server)
    assert [change.rule_ids for change in world.worklist.changes[1:3]] == [(r,) for r in shm]
    assert world.said("refusal") == []
    assert world.operations.finished
    assert world.outcomes()["sudo_remove_nopasswd"] == "fixed"


def first_offer(request):
    offer = re.search(r"^- (\S+) \(", last_message(request), re.MULTILINE)
    return select(offer[1]) if offer else FINISH


@pytest.mark.parametrize("stuck", ["worker", "auditor"])
async def test_rules_on_which_an_agent_is_stuck_are_deferred_and_the_rest_are_fixed(server, stuck):
    hard = [f"firewalld_hard{n}" for n in range(4)]  # each is offered alone

    def unless_hard(usual):
        return lambda request: prose("Hm.") if "_hard" in whole_text(request) else usual(request)

    roles = {"worker": lambda _: VENDOR, "auditor": by_the_evidence}
    roles[stuck] = unless_hard(roles[stuck])
    server.play(architect=[first_offer], **{role: [reply] for role, reply in roles.items()})
    world = World(sound("first", *hard, "sudo_remove_nopasswd"))
    await run(world, server)
    assert world.operations.finished
    assert [name for name, outcome in world.outcomes().items() if outcome != "fixed"] == hard
    assert [actor for actor, _ in world.said("defer")] == ["interlock"] * 4
    assert f"the {stuck.title()} was stuck on it" in world.verdict(hard[0])[1]


async def test_an_architect_that_gets_stuck_costs_one_offer_and_the_run_ends_whole(server):
    def architect(request):
        return prose("Hm.") if "firewalld_hard (" in whole_text(request) else first_offer(request)

    server.play(architect=[architect], worker=[VENDOR], auditor=[by_the_evidence])
    world = World(sound("first", "firewalld_hard", "sudo_remove_nopasswd"))
    await run(world, server)
    assert world.operations.finished
    assert list(world.outcomes().values()) == ["fixed", "deferred", "fixed"]


async def test_the_next_run_tries_again_what_an_interlock_has_deferred(server):
    given_up = call("defer_rule", rule_id="hopeless", reason="it needs a person")
    server.play(
        architect=[given_up, select("package_a"), prose("Hm.")],
        worker=[VENDOR],
        auditor=[CHECK, KEEP],
    )
    world = World(sound("package_a", "b") | {"hopeless": None})
    await recorded_run(world, server)
    assert (world.operations.finished, world.record.run.status) == (True, RunStatus.COMPLETE)
    world.begin(Options(Mode.AGENTS))
    assert world.worklist.open_rules() == ["b"]
