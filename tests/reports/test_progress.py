"""How far a run has come, what it is doing, and about how long it will take."""

import pytest

from gemma_forge.cli.views.progress_display import ProgressDisplay
from gemma_forge.record import events, reading
from gemma_forge.record.enums import Activity, Actor, Mode
from gemma_forge.reports import progress
from gemma_forge.reports.progress import Progress
from tests.support.machine import sound
from tests.support.site import Site, waive
from tests.support.timed_run import TimedRun


def now(run):
    return progress.of(run.state, run.run)


def agents(findings, ready, turn_seconds=5, **options):
    run = TimedRun(findings, mode=Mode.AGENTS, **options)
    run.rehearse(run.rules[:ready])
    run.turn(turn_seconds)
    return run


def test_a_finding_is_done_once_it_is_fixed_or_given_up():
    run = agents(10, ready=10)
    run.change(run.rules[:4], 10)
    run.change(run.rules[4:5], 10, works=False)
    run.add(events.Deferred(actor=Actor.ARCHITECT, rules=run.rules[5:7], reason="no way"))
    assert (now(run).done, now(run).total) == (6, 10)


@pytest.mark.parametrize("flags", [(), ("--resume",)])
def test_the_count_does_not_fall_between_a_reboot_and_its_scan(monkeypatch, flags):
    site, counts = Site(monkeypatch, {"a": "atboot:a"}, reboot=["a"]), []
    if flags:
        site.run()

    def count(_display, _event, so_far):
        if so_far:
            counts.append(progress.of(*so_far).done)

    monkeypatch.setattr(ProgressDisplay, "__call__", count)
    site.run("--allow-reboot", *flags)
    assert (counts, counts[-1]) == (sorted(counts), 1)


def test_what_an_earlier_run_gave_up_is_not_to_be_done():
    run = TimedRun(10)
    run.add(events.Recalled(given_up={"rule_0": "no way"}))
    assert (now(run).done, now(run).total) == (0, 9)


def test_the_pass_for_a_plans_diffs_is_named_and_its_estimate_falls():
    run = TimedRun(200, dry_run=True)
    run.add(events.Note(text="Booting a twin.", begins=Activity.REHEARSAL))
    run.add(events.Note(text="Running the plan.", begins=Activity.FIXES), 600)
    at_first = now(run)
    run.add(events.Note(text="On the twin: change 2 of 9."), 20)
    assert at_first.doing == "Running the plan on the twin, for its diffs"
    assert now(run).seconds_left == pytest.approx(at_first.seconds_left - 20)


def test_each_step_is_named():
    run, said = TimedRun(3, mode=Mode.AGENTS), []
    for event in (
        events.WorkStarted(models={}),
        events.Rehearsed(workloads=(), passed={}, left_out=(), not_rehearsed={}),
        events.ModelAsked(actor=Actor.ARCHITECT),
        events.Selected(rules=["rule_1"], plan=""),
        events.ModelAsked(actor=Actor.WORKER),
        events.Note(begins=Activity.REHEARSAL),
        events.Applied(),
        events.Rebooting(),
        events.Note(text="A remark is no step."),
        events.Note(begins=Activity.FULL_SCANS),
    ):
        run.add(event, 1)
        said.append(now(run).doing)
    assert said == [
        "Rehearsing the fixes on a twin",
        "Working on the host",
        "The Architect is choosing what to fix",
        "Working on rule_1",
        "The Worker is thinking: rule_1",
        "Rehearsing on a twin: rule_1",
        "Fixing rule_1",
        "Waiting for the host to reboot",
        "Waiting for the host to reboot",
        "Scanning the host",
    ]


def test_before_a_models_first_turn_there_is_only_a_lower_bound():
    run = TimedRun(200, mode=Mode.AGENTS)
    run.add(events.WorkStarted(models={}))
    assert now(run).seconds_left is None
    assert now(run).time_left.startswith("more than ")


def test_a_few_rules_for_the_worker_take_longer_than_many_with_a_ready_fix():
    assert now(agents(20, ready=0)).seconds_left > now(agents(60, ready=60)).seconds_left


def test_a_slower_model_host_or_pace_makes_the_estimate_longer():
    usual = now(agents(50, ready=40)).seconds_left
    assert now(agents(50, ready=40, turn_seconds=50)).seconds_left > 3 * usual
    assert now(agents(50, ready=40, scan_seconds=200)).seconds_left > 3 * usual
    quick, slow = agents(50, ready=40), agents(50, ready=40)
    quick.change(quick.rules[:5], 10)
    slow.change(slow.rules[:5], 300)
    assert now(slow).seconds_left > 1.5 * now(quick).seconds_left


def test_the_estimate_ends_with_max_minutes_which_do_not_count_the_set_up():
    run = TimedRun(200, scan_seconds=20, max_minutes=3)
    run.add(events.Note(text="The model is here."), 1000)
    run.rehearse(run.rules, seconds=90)
    assert now(run).seconds_left == 180 - 20 - 90


def test_a_resumed_run_is_timed_afresh():
    run, new = TimedRun(50), TimedRun(40)
    run.rehearse(run.rules)
    run.change(run.rules[:10], 5000)
    run.begin(20, run.rules[10:])
    assert (now(run).done, now(run).seconds_left) == (10, now(new).seconds_left)


def test_a_step_that_overruns_does_not_use_up_the_time_of_later_ones():
    shown = Progress(0, 9, "", seconds_left=600, seconds_in_step=100)
    assert (shown.later(40).seconds_left, shown.later(4000).seconds_left) == (560, 500)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0, "a minute"), (200, "3 min"), (1330, "20 min"), (5600, "1.5 h"), (7300, "2 h")],
)
def test_the_words_are_no_more_exact_than_the_estimate(seconds, words):
    assert Progress(0, 1, "", seconds).time_left == f"about {words} left"


def test_a_run_that_has_ended_keeps_its_own_count_after_later_ones(monkeypatch, tmp_path):
    site = Site(monkeypatch, sound("a", "b", "c", "d"))
    waive(monkeypatch, {"rule": "c"})
    site.run("--rule", "a")
    site.run()
    [state] = reading.all_hosts(tmp_path / "state")
    assert [progress.of(state, run) for run in state.runs.values()] == [
        Progress(1, 1, "Finished", None),
        Progress(2, 2, "Finished", None),
    ]
