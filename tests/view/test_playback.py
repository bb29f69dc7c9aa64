"""A step of a playback shows what the run itself knew at that time."""

import asyncio
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

from gemma_forge.record import events, reading
from gemma_forge.record.change import State
from gemma_forge.record.enums import Actor
from gemma_forge.record.following import FollowedRun
from gemma_forge.record.replay.replayer import Replayer
from gemma_forge.record.storage import codec
from gemma_forge.remediation.change import transaction
from gemma_forge.view.grid import Look
from gemma_forge.view.playback import Playback
from gemma_forge.view.stage import Stage
from tests.support import scenes
from tests.support.long_run import long_run
from tests.support.runs import eventful_run, recorded_run

STATE = Path("state")


def played(run_id=None):
    run = reading.find(STATE, run_id)
    playback = Playback(run)
    playback.refresh(run)
    return playback


def stages(playback):
    moments = map(playback.moment, range(playback.last_step + 1))
    return [Stage(moment, moment.run.latest) for moment in moments]


def looks_of(stig_id, playback):
    """The looks that its cell has, one after the other."""
    groups = (stage.grid.groups.values() for stage in stages(playback) if stage.grid)
    looks = [c.look for own in groups for cells in own for c in cells if c.name == stig_id]
    return [look for look, last in zip(looks, [None, *looks], strict=False) if look is not last]


def test_a_follower_that_looks_after_every_event_has_the_runs_own_state_and_reads_no_row_twice(
    server, monkeypatch
):
    decode, decoded, saved, followed = codec.change_from, [], [], []
    monkeypatch.setattr(codec, "change_from", lambda *row: decoded.append(row) or decode(*row))

    def look(event, _):
        saved.append(isinstance(event, events.ChangeSaved))
        if followed:
            followed[0].refresh(reading.run_with_id(STATE, world.record.run_id))
            state = Replayer(followed[0].history(len(followed[0].rows))).state
            assert state.results() == world.record.state.results()
            assert followed[0].changes == world.record.run.changes

    world = long_run(server, 2, 2, listener=look)
    followed.append(FollowedRun(reading.find(STATE, None)))
    asyncio.run(recorded_run(world, server))
    assert len(decoded) == sum(saved) > 4


def test_the_watchdog_is_armed_just_while_a_change_is_open(eventful):
    armed = [stage for stage in stages(played()) if stage.watchdog]
    assert {stage.watchdog.change for stage in armed} == set(eventful.record.run.changes)
    assert {stage.watchdog.seconds_of_silence for stage in armed} == {120}
    verdicts = (events.ChangeKept, events.ChangeReverted)
    assert not any(isinstance(stage.moment.latest.event, verdicts) for stage in armed)


def test_tokens_a_second_are_those_of_the_last_turns(eventful):
    last = stages(played())[-1]
    asked = [row for row in last.moment.rows if isinstance(row.event, events.ModelAsked)][-5]
    replies = [r for r in last.moment.rows if isinstance(r.event, events.ModelReplied)]
    recent = [row for row in replies if row.id > asked.id]
    at_most = (recent[-1].time - asked.time).total_seconds()
    assert last.tokens_a_second >= sum(row.event.completion_tokens for row in recent) / at_most
    assert stages(played())[0].tokens_a_second is None


def test_a_fix_that_a_reboot_took_back_is_closed_until_then(monkeypatch):
    scenes.fix_taken_back_after_reboot(monkeypatch)
    playback = played()
    assert looks_of(scenes.STIG_IDS["mounts"], playback) == [Look.OPEN, Look.CLOSED, Look.OPEN]
    assert looks_of(scenes.STIG_IDS["ssh_root"], playback) == [Look.MET]
    assert looks_of(scenes.STIG_IDS["kernel"], playback)[:2] == [Look.OPEN, Look.PENDING_REBOOT]


def test_a_change_that_was_rolled_back_later_is_kept_until_then(server):
    world = asyncio.run(eventful_run(server, ends=False))
    number = max(world.record.run.changes)
    transaction.fail_reboot(world.record, [number], "no login", (), restored=True)
    world.record.add(events.ChangeReverted(actor=Actor.INTERLOCK, text="all", changes=[number]))
    playback = played()
    steps = (playback.last_step - 1, playback.last_step)
    states = [playback.moment(step).run.changes[number].state for step in steps]
    assert states == [State.KEPT, State.UNDONE]


def test_a_run_is_shown_with_the_runs_before_it_and_without_those_after(monkeypatch):
    scenes.drifted_host(monkeypatch)
    first, scan = reading.all_runs(STATE)
    assert looks_of(scenes.STIG_IDS["umask"], played(first.id)) == [Look.OPEN, Look.CLOSED]
    assert looks_of(scenes.STIG_IDS["umask"], played(scan.id)) == [Look.MET, Look.OPEN]


def test_a_live_runs_clock_goes_on_between_events(server):
    world = asyncio.run(eventful_run(server, ends=False))
    moment = played().moment()
    later = datetime.fromtimestamp(moment.run.latest.timestamp() + 90, UTC)
    assert Stage(moment, later).seconds == moment.run.clock + 90
    world.record.close()


def test_runs_of_the_first_release_play_back():
    STATE.mkdir()
    with sqlite3.connect(STATE / "runs.sqlite") as database:
        database.executescript(
            (Path(__file__).parents[1] / "reports/first_release.sql").read_text()
        )
    for run in reading.all_runs(STATE):
        shown = stages(played(run.id))
        assert shown[-1].moment.run.status is run.status
        assert [stage.progress.doing for stage in shown]
