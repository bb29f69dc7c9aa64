import pytest

from gemma_forge.errors import ForgeError
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.protocol.messages.changes import KeepChange, TakeCheckpoint
from gemma_forge.protocol.messages.twin import HOST_STATE, TwinSettings
from gemma_forge.remote import restoring, twins
from tests.support.fake_twin import MachineWithTwin


@pytest.fixture
def machine():
    return MachineWithTwin({})


@pytest.fixture
async def on_twin(machine):
    host = machine.client()
    async with twins.of(host, TwinSettings()) as twin:
        on_twin = twins.TwinHost(host, twin)
        await on_twin.start(HOST_STATE)
        yield on_twin


async def run(host, script):
    await host.ask(TakeCheckpoint())
    await host.run_fix(script, FixSource.MODEL)


async def test_a_restore_goes_back_to_the_last_kept_change_and_the_host_gets_nothing(
    machine, on_twin
):
    await run(on_twin, "first")
    await on_twin.ask(KeepChange())
    await run(on_twin, "second")
    await restoring.restore(on_twin)
    assert machine.twin.state["ran"] == machine.states[on_twin.state]["ran"] == ["first"]
    assert machine.state["ran"] == []


async def test_a_fix_that_ends_the_twin_is_a_lost_connection_and_a_restore_boots_it(on_twin):
    with pytest.raises(ConnectionLostError):
        await run(on_twin, "crash")
    await restoring.restore(on_twin)
    assert (await on_twin.run(["true"], 1)).status == 0


async def test_nobody_waits_for_a_twin_whose_host_is_lost(on_twin):
    with pytest.raises(ForgeError, match="was lost") as raised:
        await run(on_twin, "cut")
    assert not isinstance(raised.value, ConnectionLostError)
