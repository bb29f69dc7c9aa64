"""The page of a run that did not simply complete."""

import re
from pathlib import Path

from gemma_forge.errors import ForgeError
from gemma_forge.record import reading
from gemma_forge.run import connection
from tests.support import scenes
from tests.support.view import View


def words(view, number, part=""):
    """The text of a page of the record's run with that index."""
    status, page = view.get(f"/runs/{reading.all_runs(Path('state'))[number].id}{part}")
    assert status == 200
    return " ".join(re.sub(r"(?s)<(style|script).*?</\1>|<.*?>", " ", page).split())


def test_a_run_that_could_not_reach_its_host_shows_its_error_and_whose_scan_it_has(monkeypatch):
    site = scenes.hardened_host(monkeypatch)

    def refuse(*_):
        raise ForgeError("No route to web1.", "Check the cable.")

    monkeypatch.setattr(connection, "open_host", refuse)
    site.run()
    with View() as view:
        page, report = words(view, 1), words(view, 1, "/report")
    assert "The run has failed No route to web1." in page
    assert ("is healthy" in page, "By the scan of the earlier run" in page) == (False, True)
    assert "No route to web1." in report


def test_a_change_says_that_a_reboot_took_one_of_its_fixes_back(monkeypatch):
    scenes.fix_taken_back_after_reboot(monkeypatch)
    with View() as view:
        assert "Partly taken back" in words(view, 0, "/iterations")
        assert "Taken back after the reboot: mounts" in words(view, 0, "/iterations/1")


def test_a_resumed_run_shows_the_change_that_was_open_at_the_crash_once(monkeypatch):
    scenes.crashed_run(monkeypatch).run("--resume")
    with View() as view:
        listed = words(view, 0, "/iterations")
    assert (listed.count("Reverted"), listed.count("Kept"), listed.count("Resumed")) == (1, 1, 1)


def test_a_crashed_run_is_no_longer_to_be_resumed_after_another_and_an_undo_names_its_rules(
    monkeypatch,
):
    site = scenes.crashed_run(monkeypatch)
    with View() as view:
        assert "--resume" in words(view, 0)
        site.run()
        assert "--resume" not in words(view, 0)
        site.undo("--rule", "umask")
        assert re.search(r"What was undone Of run \S+ : umask", words(view, 2))
