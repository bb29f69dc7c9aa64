from pathlib import Path

import pytest

from gemma_forge.site.own_fixes import UNREVIEWED
from tests.support.scripted import CHECK, FINISH, KEEP, VENDOR, call, script, select
from tests.support.site import Site, outcomes
from tests.support.world import sound


@pytest.fixture
def fixes(monkeypatch):
    Path("site.yaml").write_text("fixes: fixes\nname_servers: 192.0.2.1\n")
    monkeypatch.setenv("FORGE_SITE", "site.yaml")
    (folder := Path("fixes")).mkdir()
    return folder


def test_the_sites_fix_comes_first_under_the_same_guard_and_reaches_the_role(monkeypatch, fixes):
    site = Site(monkeypatch, {"a": "pass:a vendor", "b": "pass:b vendor", "c": None})
    for name, text in {"a": "pass:a own", "b": "pass:b harm", "c": "pass:c costly"}.items():
        (fixes / f"{name}.sh").write_text(text)
    told = site.run()
    assert outcomes(told) == {"a": "fixed", "b": "fixed", "c": "deferred"}
    assert told["rules"]["c"]["reason"].startswith("the site's fix goes beyond its rule")
    rolled_out = [fix["script"] for step in site.plan()["steps"] for fix in step["fixes"]]
    assert sorted(rolled_out) == [["pass:a own"], ["pass:b vendor"]]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [("secnd", "pass:second", "Did you mean second?"), ("second", "reboot", "may not stop")],
)
def test_a_wrong_fix_stops_the_run_before_any_change(monkeypatch, fixes, name, text, said):
    site = Site(monkeypatch, {"first": "pass:first", "second": None})
    (fixes / f"{name}.sh").write_text(text)
    assert said in site.run()["error"]
    assert site.machine.state["ran"] == []


def test_a_saved_script_keeps_a_models_limits_until_it_is_reviewed(monkeypatch, fixes, server):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    server.play(architect=[select("a"), FINISH], worker=[script("pass:a")], auditor=[CHECK, KEEP])
    site = Site(monkeypatch, {"a": None})
    site.run(agents=True)
    assert not site.command("save-fix", "a").error
    assert "cannot be written" in site.command("save-fix", "a").error.cause
    saved = fixes / "a.sh"
    assert saved.read_text().endswith("\npass:a\n")

    saved.write_text(f"{saved.read_text()}stray\n")
    other = Site(monkeypatch, {"a": None}, host_id="two")
    assert outcomes(other.run()) == {"a": "deferred"}
    saved.write_text(saved.read_text().replace(UNREVIEWED, ""))
    assert outcomes(other.run()) == {"a": "fixed"}


def test_the_worker_gets_a_value_that_the_site_has_and_waits_for_another(
    monkeypatch, fixes, server
):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    asked = [
        call("ask_site", key=key, why="it is needed") for key in ("name_servers", "log_server")
    ]
    server.play(architect=[select("a"), FINISH], worker=asked)
    site = Site(monkeypatch, {"a": None})
    told = site.run(agents=True)
    assert "name_servers: 192.0.2.1" in server.requests["worker"][-1]["messages"][-1]["content"]
    assert (outcomes(told), told["needs_site"]) == ({"a": "deferred"}, {"log_server": ["a"]})
    assert "<code>log_server</code>" in site.report().read_text()


def test_a_rule_that_was_only_selected_with_another_does_not_wait_for_its_key(monkeypatch, server):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    asked = call("ask_site", key="log_server", why="it is needed")
    give_up = call("defer_rule", rule_id="b", reason="no way")
    server.play(architect=[select("a", "b"), give_up], worker=[asked])
    told = Site(monkeypatch, {"a": None, "b": None}).run(agents=True)
    assert told["needs_site"] == {"log_server": ["a"]}


def test_no_rule_waits_for_the_site_while_it_has_an_untried_fix(monkeypatch, fixes, server):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    asked = call("ask_site", key="log_server", why="it may be needed")
    server.play(architect=[select("a"), FINISH], worker=[asked, VENDOR], auditor=[CHECK, KEEP])
    assert outcomes(Site(monkeypatch, sound("a")).run(agents=True)) == {"a": "fixed"}
