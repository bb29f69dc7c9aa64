"""What standard error shows during a run: on a terminal, and in a log."""

import time

import pytest

from gemma_forge.cli.views import progress_display
from gemma_forge.cli.views.progress_display import ProgressDisplay
from gemma_forge.record import events
from gemma_forge.record.enums import Activity, Actor
from gemma_forge.record.store import RunSoFar
from tests.support.timed_run import TimedRun


def show(display, run, event):
    run.add(event)
    display(event, RunSoFar(run.state, run.run))


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)


def test_a_models_words_stay_text_on_the_terminal(capsys):
    kept = events.ChangeKept(actor=Actor.AUDITOR, text="[/bold]\x1b[2J\nfake line", change=1)
    show(ProgressDisplay(), TimedRun(3), kept)
    said = capsys.readouterr().err
    assert said.endswith("keeps [/bold]\\x1b[2J fake line (3 left on the host)\n")


def test_a_change_on_the_twin_does_not_count_the_hosts_findings(capsys):
    kept = events.ChangeKept(actor=Actor.AUDITOR, text="1 rule fixed", change=1)
    show(ProgressDisplay(), TimedRun(3, dry_run=True), kept)
    assert capsys.readouterr().err.endswith("keeps 1 rule fixed\n")


def test_a_log_gets_lines_of_progress_during_a_silent_step_and_no_control_codes(
    monkeypatch, capsys
):
    monkeypatch.setattr(progress_display, "LOG_SECONDS", 0.01)
    said, deadline = "", time.monotonic() + 20
    with ProgressDisplay() as display:
        show(display, TimedRun(200), events.Note(text="Begun.", begins=Activity.REHEARSAL))
        while said.count("progress") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
            said += capsys.readouterr().err
    line = said.splitlines()[-1]
    assert "progress  0 of 200 findings done, about " in line
    assert line.endswith(" min left. Rehearsing the fixes on a twin.")
    assert not {"\x1b", "\r"} & set(said)


def test_a_terminal_gets_a_status_line_and_its_cursor_back(terminal, capsys):
    with ProgressDisplay() as display:
        show(display, TimedRun(200), events.Note(text="Begun.", begins=Activity.REHEARSAL))
    said = capsys.readouterr().err
    assert "0 of 200 findings done, about " in said
    assert "Rehearsing the fixes on a twin" in said
    assert said.rindex("\x1b[?25h") > said.rindex("\x1b[?25l")


def test_a_status_line_that_comes_back_erases_no_line_above_it(terminal, capsys):
    with ProgressDisplay() as display:
        show(display, TimedRun(200), events.Note(text="Begun.", begins=Activity.REHEARSAL))
        with display.paused():
            capsys.readouterr()
        before_the_status = capsys.readouterr().err.partition("findings done")[0]
    assert "\x1b[1A" not in before_the_status  # the cursor goes up


def test_no_status_line_garbles_a_models_download(terminal, capsys):
    with ProgressDisplay() as display:
        show(display, TimedRun(200), events.Note(text="Fetching the model."))
    assert "findings done" not in capsys.readouterr().err
