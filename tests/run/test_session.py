"""Every command's run is ended in the record in the same way, however its work ends."""

import contextlib
from pathlib import Path

import pytest
from pydantic import BaseModel

from gemma_forge.errors import ForgeError
from gemma_forge.record import events, reading
from gemma_forge.record.enums import Mode, RunStatus
from gemma_forge.run.session import CommandAccess, Session
from tests.support.machine import Machine, sound

STATE = Path("state")


class Told(BaseModel):
    error: str | None


def session_with(access):
    return Session(STATE, events.OptionsGiven(mode=Mode.UNDO, target="web1"), access, print)


@pytest.mark.parametrize(
    ("raised", "status"),
    [
        (None, RunStatus.COMPLETE),
        (ForgeError("It failed.", "Mend it."), RunStatus.FAILED),
        (KeyboardInterrupt(), RunStatus.STOPPED),
        (ZeroDivisionError(), RunStatus.FAILED),
    ],
)
def test_the_record_says_how_the_work_ended(raised, status):
    session = session_with(CommandAccess.CHANGE)
    with (
        pytest.raises(type(raised)) if raised else contextlib.nullcontext(),
        session.recorded(lambda ended: Told(error=ended.error)),
    ):
        if raised:
            raise raised
    [run] = reading.all_runs(STATE)
    assert run.status is status
    assert run.summary == {"error": str(raised) if isinstance(raised, ForgeError) else None}


async def test_a_dry_run_learns_which_host_it_is_and_writes_nothing():
    session = session_with(CommandAccess.DRY_RUN)
    with session.recorded() as record:
        await session.enter(Machine(sound("a")).client())
    assert record.state.host_name == "web1"
    assert reading.all_runs(STATE) == []
