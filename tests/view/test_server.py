"""Who may read the view, and what it says of bad input."""

import hashlib
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cli import forge
from tests.support.view import View, fetch


def files():
    return {p: hashlib.sha256(p.read_bytes()).digest() for p in Path().rglob("*") if p.is_file()}


def paths_of(run_id):
    parts = ("", "/stage", "/iterations", "/iterations/1", "/turns/1", "/report")
    return ["/", "/hosts", *(f"/runs/{run_id}{part}" for part in parts)]


def test_every_address_needs_the_token_and_a_loopback_name_and_none_writes(eventful):
    before = files()
    with View() as view, View() as other:
        assert view.parts.hostname == "127.0.0.1"
        assert view.parts.query != other.parts.query
        for path in paths_of(eventful.record.run_id):
            assert view.get(path)[0] == 200
            assert view.get(path, headers={"Host": "localhost:9"})[0] == 200  # an SSH tunnel
            for query in ("", "token=", "token=%C3%A9", other.parts.query):
                status, said = fetch(view.parts._replace(path=path, query=query).geturl())
                assert (status, said[:29]) == (403, "The token is missing or wrong")
            for name in ("example.invalid", "localhost.example.invalid", "127.0.0.1:80@x", ""):
                assert view.get(path, headers={"Host": name})[0] == 403
            for method in ("POST", "PUT", "DELETE"):
                assert view.get(path, method=method)[0] == 405
    assert files() == before
    assert (view.ended.status, view.ended.stdout) == (0, "")
    assert view.parts.query not in view.ended.stderr


def test_a_wrong_address_is_answered_with_its_cause(eventful):
    run = f"/runs/{eventful.record.run_id}"
    with View() as view:
        for path, query, cause in [
            ("/nowhere", "", "no such page"),
            ("/runs/%3Cb%3E", "", "has no run &#39;&lt;b&gt;&#39;"),
            ("/", "host=gone", "has no run"),
            (f"{run}/iterations/99", "", "has no iteration 99"),
            (f"{run}/turns/0", "", "so no turn 0"),
            (run, "step=-1", "must be a whole number"),
            ("/compare", f"run={eventful.record.run_id}", "takes two runs"),
        ]:
            status, page = view.get(path, query)
            assert (status, cause in page) == (404, True), path
        assert view.get(run, "step=999999")[0] == 200


def test_it_waits_for_a_record_that_does_not_exist_yet_and_makes_none():
    with View() as view:
        assert "No run is recorded yet" in view.get()[1]
    assert not Path("state").exists()


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        ended = forge("view", "--port", port)
    assert (ended.status, ended.stdout) == (2, "")
    assert f"port {port}: address already in use" in ended.stderr
    with View("--port", port) as view:
        assert (view.parts.port, view.get()[0]) == (int(port), 200)


@pytest.mark.parametrize(
    "damage",
    [
        "events SET data = 'x' WHERE kind = 'scan'",
        "events SET data = '{}' WHERE kind = 'model_request'",
        "runs SET summary = json_set(summary, '$.seconds', 'long')",
        "runs SET summary = json_set(summary, '$.error', 7)",
    ],
)
def test_damage_that_comes_while_it_serves_is_shown_on_the_page(eventful, damage):
    with View() as view:
        with closing(sqlite3.connect("state/runs.sqlite", isolation_level=None)) as database:
            database.execute(f"UPDATE {damage}")
        status, page = view.get(f"/runs/{eventful.record.run_id}/report")
    assert (status, "is damaged" in page, "Do not delete it" in page) == (500, True, True)


def test_a_damaged_record_is_named_at_the_start(eventful):
    Path("state/runs.sqlite").write_bytes(b"not a database" * 100)
    ended = forge("view")
    assert (ended.status, ended.stdout) == (2, "")
    assert "is damaged" in ended.stderr
