"""A line's place travels as a value from the host to the diagnosis, whatever its file's name."""

from gemma_forge.on_host.daemons.common.reader import Line, Setting
from gemma_forge.on_host.daemons.common.readings import Reading
from gemma_forge.on_host.inspection import in_force
from gemma_forge.on_host.side_effects import of_lines
from gemma_forge.on_host.side_effects.rule_scope import RuleScope
from gemma_forge.protocol.messages.inspection import CheckEnforcement, FoundLine, Search
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.rule_spec import ExpectedSetting, RuleSpec
from gemma_forge.record.storage import codec
from gemma_forge.remediation.change.diagnosis import diagnose
from tests.support.world import World, sound

DROP_IN = "/etc/ssh/sshd_config.d/10 site.conf"
WINS = Line(DROP_IN, 3, "PermitRootLogin yes")


async def test_a_drop_in_with_a_space_in_its_name_keeps_its_place():
    wanted = ExpectedSetting(
        "sshd", "PermitRootLogin", "no", "PermitRootLogin", ((("equals", "no"),),)
    )
    reading = Reading([Setting("PermitRootLogin", "yes", WINS)], frozenset())
    world = World(sound("a"))
    target, ask_the_world = world.target(), world.ask

    async def ask(request):
        if isinstance(request, CheckEnforcement):
            return in_force.judge({"a": [wanted]}, {"sshd": reading}, ())
        if isinstance(request, Search):
            assert request.path == DROP_IN
            return (FoundLine(DROP_IN, 2, "Port 22"), FoundLine(*WINS))
        return await ask_the_world(request)

    world.ask = ask
    found = await diagnose(world.worklist["a"], target)
    assert found.override == f"sshd has PermitRootLogin: yes, from {DROP_IN}:3"
    assert found.overriding_line == FoundLine(*WINS)


def test_a_side_effect_has_the_place_of_each_line_that_it_names():
    lost = [WINS, Line(DROP_IN, 7, "AllowGroups staff")]
    [effect] = of_lines.effects(lost, [], RuleScope(RuleSpec(), "", ()))
    assert effect.places == (Place(DROP_IN, 3), Place(DROP_IN, 7))
    assert effect.where == f"{DROP_IN}:3"


def test_a_side_effect_of_an_older_record_gets_its_places_from_its_sentence():
    effect = {"text": "removes or rewrites `a` (/etc/a:3), /etc/b:14", "is_forbidden": True}
    run = {"script": "x", "status": 0, "output": "", "complained": False, "touched": []}
    row = {
        "number": 1,
        "rule_ids": ["a"],
        "plan": "",
        "runs": {"a": run | {"side_effects": [effect]}},
    }
    [effect] = codec.change_from("run", row).run_for("a").side_effects
    assert effect.places == (Place("/etc/a", 3), Place("/etc/b", 14))
