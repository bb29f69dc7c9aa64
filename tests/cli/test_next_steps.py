"""The last screen of a run says what to do next, gravest first, with commands that work."""

import shlex

from gemma_forge.remote.reconnecting import RESTORE_COMMAND
from tests.run.test_proposals import site_after, world_with_a_proposal
from tests.support.fake_host import FAILED
from tests.support.fake_twin import site_with_twin
from tests.support.machine import sound
from tests.support.runs import HOSTILE
from tests.support.scripted import FINISH, call, select
from tests.support.site import Site, write_yaml

REPORT = "gemma-forge report --output report.html"
PACKAGE = "gemma-forge export --format package --stig STIG.zip --output host.zip"
CAT_1 = "RHEL-09-211010"


def steps(result):
    """Map each command to the words above it."""
    lines = result.stdout.partition("\nWhat to do next\n")[2].splitlines()
    return {command.strip(): words for words, command in zip(lines[::2], lines[1::2], strict=True)}


def remediate(site, *flags):
    return steps(site.command("remediate", "--no-model", *flags))


def follow(site, command):
    result = site.command(*shlex.split(command)[1:])
    assert not result.error
    return result


def test_a_run_that_leaves_nothing_ends_with_the_report_and_the_package(monkeypatch):
    site = Site(monkeypatch, sound("a"))
    result = site.command("remediate", "--no-model")
    assert list(steps(result))[-2:] == [REPORT, PACKAGE]
    assert "`gemma-forge view`" in result.stderr.splitlines()[0]
    follow(site, REPORT)


def test_the_gravest_comes_first_and_all_of_it_fits_a_small_screen(monkeypatch):
    fixes = {"a": "atboot:a", "b": None}
    site = Site(monkeypatch, fixes, {"a": "RHEL-09-211020", "b": CAT_1}, reboot=["a"])

    def die_between_changes(request):
        if request == "after keep":
            site.machine.all_units["other.service"] = FAILED

    site.machine.before_request = die_between_changes
    found = remediate(site)
    assert list(found) == [
        "gemma-forge doctor --no-model --no-rehearsal",
        "systemctl status --failed",
        "gemma-forge remediate --resume --allow-reboot --no-rehearsal",
        "gemma-forge remediate --resume --no-rehearsal",
        f"gemma-forge show {CAT_1}",
        REPORT,
        PACKAGE,
    ]
    assert "A unit is down: other.service" in found["systemctl status --failed"]
    assert max(map(len, found.values())) <= 80
    assert max(map(len, found)) <= 74


def test_a_units_name_stays_text_and_is_in_no_command(monkeypatch):
    site = Site(monkeypatch, sound("a"))
    site.machine.all_units[f"{HOSTILE}.service"] = FAILED
    words = remediate(site)["systemctl status --failed"]
    assert ("[/bold]" in words, "\x1b" in words) == (True, False)


def test_a_failed_restore_comes_with_the_command_for_the_host(monkeypatch):
    site = Site(monkeypatch, {"a": "pass:a harm"})
    site.machine.unrestorable = ["/etc/stig"]
    command, words = next(iter(remediate(site).items()))
    assert (command, "Change 1 was not restored" in words) == (RESTORE_COMMAND, True)


def test_the_command_for_a_pending_reboot_reboots(monkeypatch):
    site = Site(monkeypatch, {"a": "atboot:a"}, reboot=["a"])
    [command] = [one for one, words in remediate(site).items() if "reboot is needed" in words]
    assert "reboot" not in " ".join(steps(follow(site, command)).values())
    assert site.reported() == {"a": "fixed"}


def test_a_reboot_for_an_earlier_runs_fix_is_left_to_the_person(monkeypatch):
    site = Site(monkeypatch, {"a": "atboot:a"}, reboot=["a"])
    site.run()
    assert "Reboot the host" in remediate(site)["gemma-forge drift"]


def test_the_command_for_a_stopped_run_finishes_it(monkeypatch):
    site = Site(monkeypatch, sound("a"))
    found = remediate(site, "--max-minutes", "0.00001")
    [command] = [one for one, words in found.items() if "stopped with work left" in words]
    follow(site, command)
    assert site.reported() == {"a": "fixed"}


def test_a_proposal_of_an_earlier_run_is_still_named(monkeypatch):
    world, change = world_with_a_proposal(monkeypatch, "pass:shell stray")
    site = site_after(world, monkeypatch)
    site.machine.fixes |= sound("other")
    site.machine.state["results"]["other"] = site.machine.state["results"]["shell"]
    assert "A proposal waits" in remediate(site, "--rule", "other")[change.command_to_apply]


def test_with_a_plan_a_missing_value_leads_to_a_new_plan(monkeypatch):
    site = site_with_twin(monkeypatch, sound("a") | {"network_configure_name_resolution": None})
    write_yaml(monkeypatch, "FORGE_SITE", {"admin_email": "ops@site.test"})
    rehearsed = site.command("rehearse", "--no-model", "--save-plan", "first")
    applied = site.command("remediate", "--plan", "first.json")  # which adds --no-rehearsal
    with_twin, without = (next(iter(steps(result))) for result in (rehearsed, applied))
    assert with_twin == "gemma-forge rehearse --no-model --save-plan NAME"
    assert without == "gemma-forge remediate --no-model --no-rehearsal --dry-run --save-plan NAME"
    follow(site, without)


def test_a_missing_value_leads_to_init_or_to_the_site_file(monkeypatch, server):
    monkeypatch.setenv("FORGE_LLM_BASE_URL", server.url)
    asked = call("ask_site", key="log_server", why="it is needed")
    server.play(architect=[select("a"), FINISH] * 2, worker=[asked] * 2)
    site = Site(monkeypatch, {"a": None})
    assert "Give log_server" in steps(site.command("remediate"))["gemma-forge init"]
    write_yaml(monkeypatch, "FORGE_SITE", {"admin_email": "ops@site.test"})
    found = steps(site.command("remediate", "--rule", "a*"))
    again = "gemma-forge remediate --no-rehearsal --rule 'a*'"
    assert "Set log_server in forge_site.yaml" in found[again]
