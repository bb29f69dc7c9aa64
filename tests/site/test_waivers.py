from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest

from gemma_forge import text
from gemma_forge.errors import RefusalError, UsageError
from gemma_forge.harness.loop import run_policy
from gemma_forge.record.enums import Actor
from gemma_forge.record.events import WaiversRead
from gemma_forge.site import waivers
from gemma_forge.site.waivers import Waiver
from tests.support import work
from tests.support.world import World, sound

CLEAN = """format: 1
waivers:
  - rule: accounts_tmout
    reason: Night jobs run in a shell
    approver: The ISSO
    expires: 2099-06-30
"""
WAIVER = Waiver("accounts_tmout", "Night jobs run in a shell", "The ISSO", date(2099, 6, 30))
IDS = {"accounts_tmout": ["RHEL-09-412035"], "aide_a": ["RHEL-09-651010"], "b": ["RHEL-09-651010"]}


def read(written, encoding="utf-8"):
    Path("waivers.yaml").write_bytes(written.encode(encoding))
    return waivers.read(Path("waivers.yaml"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("format", "\ufeffformat"),
        ("format: 1\nwaivers:\n", ""),
        ("expires", "Expiry"),
        ("rule:", "STIG ID:"),
        ("waivers", "WAIVERS"),
        ("ISSO", "ISSO  # since May"),
        *(
            ("2099-06-30", day)
            for day in (
                *("30/06/2099", "6/30/2099", "30.6.2099", "2099/6/30", "20990630"),
                *("30 June 2099", "JUN 30, 2099", "'30-Jun-2099'", "2099-06-30T00:00:00Z"),
            )
        ),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(old, new):
    assert read(CLEAN.replace(old, new)) == [WAIVER]


def test_a_year_first_date_is_year_month_day():
    assert read(CLEAN.replace("06-30", "01-02"))[0].expires == date(2099, 1, 2)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("2099-06-30", "01/02/2099", "line 6: '01/02/2099' could mean more than one day"),
        ("2099-06-30", "June 2099", "more than one day"),
        ("2099-06-30", "30 June", "more than one day"),
        ("2099-06-30", "27-06-30", "more than one day"),
        ("2099-06-30", "2099-02-30", "is not a date"),
        ("2099-06-30", "never", "is not a date"),
        ("    approver: The ISSO\n", "", "line 3: the waiver has no `approver`"),
        ("reason", "raeson", "line 4: `raeson` is unknown"),
        ("in a shell", "by ticket #12", "line 4: the # would cut the text off"),
        ("in a shell", "here: and there", "line 4, is not YAML"),
        ("30\n", "30\n    rule: other\n", "line 7: `rule` comes twice"),
        ("format: 1", "format: 2", "Upgrade"),
        ("Night", "x" * 300_000, "larger than 256 KB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_names_its_line_and_the_cure(old, new, words):
    with pytest.raises(UsageError) as raised:
        read(CLEAN.replace(old, new))
    assert words in str(raised.value)


def test_a_stig_id_covers_all_its_rules_and_a_typo_gets_the_nearest():
    def named(name):
        return list(waivers.by_rule([Waiver(name, "", "", date.max)], IDS))

    assert named("rhel-09-651010") == ["aide_a", "b"]
    assert named("xccdf_org.ssgproject.content_rule_Accounts_Tmout") == ["accounts_tmout"]
    with pytest.raises(UsageError, match="Did you mean accounts_tmout"):
        named("acounts_tmout")


def test_a_waiver_holds_through_its_last_day_and_then_warns():
    said, today = [], date.today()
    last, over = Waiver("a", "", "", today), Waiver("b", "", "", today - timedelta(1))
    assert waivers.unexpired([last, over], said.append) == [last]
    assert said == [f"the waiver of b expired on {over.expires}. It does not hold."]


async def test_neither_its_own_fix_nor_another_changes_a_waived_rule():
    world = World(sound("a", "held") | {"sweeping": "pass:sweeping pass:held"})
    world.record.add(WaiversRead(rules={"held": WAIVER}))
    with pytest.raises(RefusalError, match="it is waived"):
        world.operations.select(Actor.ARCHITECT, ["held"], "")
    await run_policy(world.operations)
    assert world.outcomes() == {"a": "fixed", "held": "waived", "sweeping": "deferred"}
    assert world.state["results"]["held"] == "fail"
    assert "also changes held" in world.verdict("sweeping")[1]


ONE = "{rule: accounts_tmout, reason: &why %s, approver: &who ISSO, expires: &end 2099-06-30}"
SHARING = "{rule: %s, reason: *why, approver: *who, expires: *end}"
LAUGHS = "".join(f", &a{n + 1} [{f'*a{n},' * 9}]" for n in range(40))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (f"[&a {ONE % 'x'}{',*a' * 80_000}]", "1 rule"),
        (f"- &a {ONE % ('x ' * 60_000)}\n" + "- *a\n" * 25_000, "1 rule"),
        (f"[{ONE % 'x'}{(', ' + SHARING % 'b') * 4500}]", "2 rules"),
        (f"[{ONE % ('x ' * 50_000)}{(', ' + SHARING % 'b') * 2500}]", "repeat more than 2 MB"),
        (f"[&a0 [x]{LAUGHS}]", "this is not a waiver"),
        ("&a [*a]", "this is not a waiver"),
        ("- *nowhere", "is not YAML"),
        ("- " * 100_000, "nested too deeply"),
        (CLEAN.replace("2099-06-30", "1 " * 100_000), "is not a date"),
    ],
    ids=range(9),
)
def test_a_file_full_of_aliases_is_read_or_refused_with_little_work(written, expected):
    profile = IDS | {f"rule_{n}": [f"ID-{n}"] for n in range(1500)}
    try:
        with work.at_most(3_000_000):
            said = text.count(len(waivers.by_rule(read(written), profile)), "rule")
    except UsageError as error:
        said = error.cause
    assert expected in said


def test_waivers_share_texts_through_aliases():
    shared = read(f"- {ONE % 'Night jobs'}\n- {SHARING % 'b'}\n")[1]
    assert shared == Waiver("b", "Night jobs", "ISSO", date(2099, 6, 30))


@pytest.mark.parametrize(
    "keys",
    [
        "hosts: [db1, 'app*']\n    except: [postgres, /srv/my drop]",
        "Host: DB1., app*\n    Except: postgres, /srv//my drop/",
        "hosts:\n      - db1 app*\n    exceptions:\n      - postgres\n      - /srv/my drop",
    ],
)
def test_hosts_and_exceptions_read_the_same_in_each_spelling(keys):
    [waiver] = read(f"{CLEAN}    {keys}\n")
    assert (waiver.hosts, waiver.exceptions) == (("db1", "app*"), ("postgres", "/srv/my drop"))


@pytest.mark.parametrize(
    "line",
    [
        "except:",
        "except: []",
        "hosts: ~",
        "except: /",
        "except: /srv/*",
        "except: /a /b",
        "hosts: a/b",
        "hosts: all except db1",
        "hosts: all",
    ],
)
def test_a_list_that_would_widen_the_waiver_is_refused_with_its_line(line):
    with pytest.raises(UsageError, match=r"line [37]"):
        read(f"{CLEAN}    {line}\n")


def test_exceptions_add_up_and_a_waiver_of_the_whole_rule_wins():
    one, other = (replace(WAIVER, exceptions=(name,)) for name in ("a", "/b"))
    assert waivers.by_rule([one, other], IDS)["accounts_tmout"].exceptions == ("a", "/b")
    assert waivers.by_rule([one, WAIVER], IDS) == {"accounts_tmout": WAIVER}
