"""Each operation takes the run to one phase, and is refused in the phases where it is not due."""

import pytest

from gemma_forge.errors import HostNeedsPersonError, RefusalError
from gemma_forge.record.change import Script
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.edits.edit import Edit
from gemma_forge.remediation.phases import Assigned, AwaitingAccount, Finished, Idle, Open
from tests.support.world import World, sound

ME = Actor.POLICY


async def test_a_kept_fix_passes_through_each_phase_once():
    operations = World(sound("a")).operations
    phases = [operations.phase]
    operations.select(ME, ["a"], "plan")
    phases.append(operations.phase)
    await operations.apply_vendor_fix(ME)
    phases.append(operations.phase)
    await operations.check(ME)
    await operations.keep(ME, "fine")
    phases.append(operations.phase)
    await operations.finish(ME, "done")
    phases.append(operations.phase)
    assert list(map(type, phases)) == [Idle, Assigned, Open, Idle, Finished]


@pytest.mark.parametrize(
    ("script", "phase"),
    [
        (Script("pass:a", ""), Open),
        (Script("useless", ""), Open),
        (Script("exit:1", ""), Assigned),
        (Script("cut", ""), Assigned),
        (Script("pass:a harm", ""), AwaitingAccount),
        (Edit("", "pass:a"), Open),
        (Edit("", "useless"), Assigned),
        (Edit("", "pass:a harm"), Assigned),
    ],
)
async def test_what_a_script_does_decides_who_goes_on(script, phase):
    operations = World({"a": None}).operations
    operations.select(ME, ["a"], "plan")
    await (operations.try_edit if isinstance(script, Edit) else operations.run_script)(script)
    assert type(operations.phase) is phase


async def test_nothing_is_selected_until_harm_has_had_its_account():
    world = World({"a": "pass:a harm"} | sound("b"))
    operations = world.operations
    operations.select(ME, ["a"], "plan")
    await operations.apply_vendor_fix(ME)
    with pytest.raises(RefusalError, match="Your turn is over"):
        operations.select(ME, ["b"], "plan")
    change = await operations.revert(Actor.AUDITOR, "it closed the port")
    assert (operations.phase, change.verdict.auditors_reason) == (Idle(), "it closed the port")


async def test_a_refused_operation_leaves_the_phase_as_it_was():
    operations = World(sound("a")).operations
    for refused in (operations.apply_vendor_fix(ME), operations.revert(ME, "no")):
        with pytest.raises(RefusalError):
            await refused
    assert operations.phase == Idle()
    assignment = operations.select(ME, ["a"], "plan")
    for refused in (operations.check(ME), operations.keep(ME, ""), operations.finish(ME, "")):
        with pytest.raises(RefusalError):
            await refused
    assert operations.phase == Assigned(assignment)


async def test_a_change_that_cannot_be_restored_is_no_longer_open():
    world = World(sound("a"))
    world.operations.select(ME, ["a"], "plan")
    await world.operations.apply_vendor_fix(ME)
    world.unrestorable = ["/etc/stuck"]
    with pytest.raises(HostNeedsPersonError):
        await world.operations.revert(ME, "no")
    assert world.operations.phase == Idle()
