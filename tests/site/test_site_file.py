import traceback
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.scap.content.values import Value
from gemma_forge.site import content_values, keys, rules, site_file
from gemma_forge.site.site_schema import SiteSchema
from tests.support import work

HASH = "grub.pbkdf2.sha512.10000.AB12.CD34"
CLEAN = """\
format: 1
log_server: logs.site.example
admin_email: ops@site.example
time_servers: [ntp1.site.example]
name_servers: [192.0.2.1, 192.0.2.3]
open_ports: [22/tcp, 80/tcp]
values: {var_accounts_tmout: 300}
answers:
  - stig_id: RHEL-09-231190
    status: not_a_finding
    comment: The array encrypts every disk.
    reviewer: ISSO
    expires: 2027-06-30
"""
AS_TYPED = """\
\ufeffLog Server: LOGS.site.example.
admin-email: "ops@SITE.example"
time_servers: ntp1.site.example
name_servers: 192.0.2.1, 192.0.2.3
allowed_accounts:
open_ports:
  - 22 / TCP
  - 80
  - tcp/80
values:
  xccdf_org.ssgproject.content_value_var_accounts_tmout: '300'
answers:
  STIG ID: rhel-09-231190
  Status: Not A Finding
  comments: >
    The array encrypts
    every disk.
  reviewer: ISSO
  expires: 30 June 2027
""".replace("\n", "\r\n")
TMOUT = Value("var_tmout", "id", "number", {"": "600", "5_min": "300"}, "600", None)
ACTION = Value(
    "var_action", "id", "string", {"": "single", "either": "halt|single"}, "single", None
)


def read(text):
    Path("site.yaml").write_bytes(text.encode())
    return site_file.read(Path("site.yaml"))


def chosen(text, *known):
    found = content_values.chosen(read(text), {value.name: value for value in known}, ["_apt"])
    return {name: given.value for name, given in found.items()}


def test_the_file_as_people_type_it_gives_the_same_site():
    clean, typed = read(CLEAN), read(AS_TYPED)
    assert clean.facts["open_ports"] == ("22/tcp", "80/tcp")
    assert (typed.facts, typed.answers, typed.digest) == (clean.facts, clean.answers, clean.digest)


@pytest.mark.parametrize(
    ("written", "plain"),
    [("Logs:6514", "logs:6514"), ("2001:db8::1", "[2001:db8::1]"), ("'[::1]:514'", "[::1]:514")],
)
def test_a_log_server_may_have_a_port(written, plain):
    assert read(f"log_server: {written}").facts == {"log_server": (plain,)}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("log_sever: a", "Did you mean `log_server`?"),
        ("open_ports: [80, 70000]", "'70000' is wrong for `open_ports`"),
        ("open_ports: [http]", "a port from 1 to 65535"),
        ("name_servers: [192.0.2.300]", "an IP address"),
        ("name_servers: [dns.site.example]", "an IP address"),
        ("time_servers: [192.0.2.300]", "a host name or an IP address"),
        ("log_server: a'$(reboot)'", "wrong for `log_server`"),
        ("log_server: [a, b]", "has 2 values"),
        ("admin_email: '|/bin/sh@x'", "a mail address"),
        ("allowed_accounts: ['.*']", "the name of an account"),
        ("boot_password_hash: hunter2", "the value is wrong"),
        ("fixes: nowhere", "cannot be read"),
        ("values: [a]", "not a mapping"),
        (
            "answers: [{stig_id: V-1, status: open, comment: c, reviewer: r, expires: 2027-01-01}]",
            "not a STIG ID",
        ),
        (
            "answers: [{stig_id: RHEL-09-231190, status: fine, "
            "comment: c, reviewer: r, expires: 2027-01-01}]",
            "not a status",
        ),
        ("answers: [{stig_id: RHEL-09-231190, status: open}]", "has no `comment`"),
        ("format: 1", "comes twice"),
        ("never_run: [billing]", "/etc/cron.d/billing, or the unit with its type"),
        ("never_run: /opt/job.sh --full", "a full path with no arguments"),
        ("never_run: [/etc/cron.d/*]", "with no wildcard"),
        ("fix_anyway: [sysctl_*]", "with no wildcard"),
        ("job_seconds: 0", "from 1 to 3600 seconds"),
        ("job_seconds: 1,500", "from 1 to 3600 seconds"),
        ("job_seconds: 2h", "from 1 to 3600 seconds"),
        ("checks: [login hunter2]", "not a mapping"),
        ("checks: {a: [ -f hunter2 ]}", "Put it in quotes"),
        ("checks: {a: ! grep hunter2 x}", "would drop the !"),
        ('checks: {a: "hunter2\\0"}', "null character"),
        ("checks: {login hunter2}", "has no command"),
        ("checks: {login -p=hunter2 -H a: b}", "not the name of a check"),
        ("checks: {a: hunter2, a: b}", "`a` comes twice"),
    ],
)
def test_a_mistake_names_its_line(line, said):
    with pytest.raises(UsageError) as refusal:
        read(f"format: 1\n\n{line}\n")
    assert "site.yaml, line 3" in str(refusal.value)
    assert said in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_mistake_below_its_key_names_its_own_line():
    for written, said in [
        ("open_ports:\n  - 80\n  - http\n", "line 3: 'http' is wrong"),
        ("format: 1\nopen_prots:\n  - 80\n", "line 2: `open_prots` is unknown"),
        ("format: 1\nlog_sever:\n", "line 2: `log_sever` is unknown"),
        (CLEAN.replace("not_a_finding", "fine"), "line 10: 'fine' is not a status"),
        (CLEAN + CLEAN.partition("answers:\n")[2].replace("ISSO", "ISSM"), "line 14: RHEL-09"),
    ]:
        with pytest.raises(UsageError, match=said):
            read(written)


@pytest.mark.parametrize(
    "line", ["boot_password_hash: hunter2", f"admin_email: {HASH}", HASH + ":"]
)
def test_not_even_a_traceback_quotes_a_secret(line):
    Path("site.yaml").write_text(line)
    with pytest.raises(UsageError) as refusal:
        site_file.read(Path("site.yaml"))
    printed = "".join(traceback.format_exception(refusal.value))
    assert "hunter2" not in printed
    assert "AB12" not in printed.upper()


def test_every_fact_of_the_schema_is_described_in_keys_toml():
    facts = SiteSchema.model_fields.keys() - {"format", "values", "fixes", "answers"}
    facts -= {"checks", "never_run", "fix_anyway", "job_seconds", "marking"}
    assert facts == keys.by_name().keys()


def test_aliases_cannot_make_it_slow():
    with pytest.raises(UsageError), work.at_most(3_000_000):
        read(f"time_servers: [&a '{'a,' * 30_000}', {'*a, ' * 30_000}]\nopen_ports: [[*a]]")


def test_aliases_cannot_fill_the_memory_with_values():
    aliases = "".join(f"  var_{number}: *a\n" for number in range(5000))
    with pytest.raises(UsageError, match="line 2: aliases repeat more than 2 MB"):
        read(f"values:\n  var: &a '{'x' * 100_000} '\n{aliases}")


def test_the_boot_password_is_never_shown():
    site = read(f"boot_password_hash: {HASH}")
    assert HASH not in f"{site} {site.shown_facts} {site.host_names}"


def test_own_fixes_are_read_as_windows_saves_them():
    Path("fixes").mkdir()
    Path("fixes/Accounts_TMOUT.SH").write_bytes(b"\xef\xbb\xbfecho a\r\necho b\r\n")
    Path("fixes/README.md").write_text("Ours.")
    fixes = read("fixes: fixes").fixes
    assert {name: fix.script for name, fix in fixes.items()} == {
        "accounts_tmout": "echo a\necho b\n"
    }


def test_a_value_may_be_spelled_as_the_content_offers_it():
    found = chosen("values: {var_tmout: 5_min, VAR_ACTION: Single}", TMOUT, ACTION)
    assert found == {"var_tmout": "300", "var_action": "single"}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("var_tmuot: 1", "Did you mean var_tmout"),
        ("var_tmout: ten", "a whole number"),
        ("var_action: \"a'; reboot; '\"", "could run as code"),
        ("var_action: a/w /etc/passwd", "could run as code"),
        ('var_action: "a\\nb"', "could run as code"),
    ],
)
def test_a_value_that_the_content_could_not_take_is_refused(line, said):
    with pytest.raises(UsageError, match=r"site\.yaml, line 2") as refusal:
        chosen(f"values:\n  {line}", TMOUT, ACTION)
    assert said in str(refusal.value)


def test_a_clash_with_the_tailoring_is_named_and_an_agreement_is_none():
    tailored = replace(TMOUT, tailored="900")
    assert chosen("values: {var_tmout: 900}", tailored) == {"var_tmout": "900"}
    with pytest.raises(UsageError, match="clashes with FORGE_TAILORING, which sets `var_tmout`"):
        chosen("values: {var_tmout: 300}", tailored)


def test_allowed_accounts_come_beside_the_distributions_own():
    name = "var_accounts_authorized_local_users_regex"
    users = Value(name, "id", "string", {}, "^(root|bin)$", None)
    assert chosen("allowed_accounts: [a.b]", users) == {name: r"^(root|bin)$|^(_apt|a\.b)$"}


@pytest.mark.parametrize(
    ("line", "plain"),
    [
        ("tmp_size: 2 gb", ("2G",)),
        ("tmp_size: 25%", ("25%",)),
        ("trusted_paths: /opt/app1 /opt/app2", ("/opt/app1", "/opt/app2")),
        ("certificate_match: <ISSUER>^CN=Site CA,O=Site$", ("<ISSUER>^CN=Site CA,O=Site$",)),
        ("trusted_paths: /var/tmp/", None),
        ("tmp_size: 2000", None),
        ("boot_user: Root", None),
        ("certificate_match: <SAN>it's", None),
        ('certificate_match: "<SAN>a\\n[sssd]"', None),
    ],
)
def test_sizes_paths_and_rules_are_read_as_meant_or_refused(line, plain):
    Path("site.yaml").write_text(line)
    if plain:
        assert list(site_file.read(Path("site.yaml")).facts.values()) == [plain]
    else:
        with pytest.raises(UsageError, match="is wrong for"):
            site_file.read(Path("site.yaml"))


WORKLOADS = """\
\ufeffChecks:
  pörtal: &curl curl -u app:hunter2 http://127.0.0.1/#top  # a comment
  again: *curl
  no backlog: '! test -e /hunter2'
  orders: |
    cd /opt/app
    ./count hunter2

Never Run: /etc/cron.d//billing, Billing.timer
job-seconds: 2 min
fix_anyway: RHEL-09-253075
""".replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("written", "jobs"),
    [
        ("/opt/night jobs/run all.sh", ("/opt/night jobs/run all.sh",)),
        ("[/opt/night jobs/a, b.timer]", ("/opt/night jobs/a", "b.timer")),
        ("/opt/a /opt/b c.timer, /opt/d", ("/opt/a", "/opt/b", "c.timer", "/opt/d")),
    ],
)
def test_the_path_of_a_job_may_hold_spaces(written, jobs):
    assert read(f"never_run: {written}").never_run == jobs


def test_checks_and_jobs_are_read_as_written_and_no_command_is_shown():
    site = read(WORKLOADS)
    assert site.checks == {
        "pörtal": "curl -u app:hunter2 http://127.0.0.1/#top",
        "again": "curl -u app:hunter2 http://127.0.0.1/#top",
        "no backlog": "! test -e /hunter2",
        "orders": "cd /opt/app\n./count hunter2",
    }
    assert site.never_run == ("/etc/cron.d/billing", "Billing.timer")
    assert (site.job_seconds, read(CLEAN).job_seconds) == (120, 30)
    assert "hunter2" not in f"{site} {site.shown_facts} {site.host_names}"


def test_a_command_that_a_comment_would_cut_off_is_refused():
    with pytest.raises(UsageError, match="line 2: the # would cut the command off"):
        read("checks:\n  a: grep -q #1 /etc/app")


def test_the_text_without_commands_says_all_the_rest():
    site = read(WORKLOADS)
    written = site_file.text_without_commands(Path("site.yaml"), "left-out")
    assert "hunter2" not in written
    expected = replace(site, checks=dict.fromkeys(site.checks, "left-out"), places={})
    assert replace(read(written), places={}) == expected


def test_the_digest_changes_with_what_decides_a_fix_and_tells_nothing_of_a_command():
    more = ["", "checks: {a: b}", "never_run: a.timer", "fix_anyway: a"]
    assert len({read(CLEAN + line).digest for line in more}) == len(more)
    assert read(CLEAN + "checks: {a: c}").digest == read(CLEAN + "checks: {a: b}").digest
    assert read(CLEAN + "checks:\nnever_run: []\njob_seconds: 5").digest == read(CLEAN).digest
    assert read(CLEAN).digest.startswith("ef2cd5ab9afefb19")  # as records and saved plans have it


def test_fix_anyway_takes_rule_ids_and_stig_ids_and_refuses_an_unknown_name():
    content = [
        SimpleNamespace(id=name, other_names=[f"RHEL-09-00000{number}"])
        for name, number in [("one", 1), ("also_one", 1), ("Two", 2), ("three", 3)]
    ]
    site = read("fix_anyway: [rhel-09-000001, xccdf_org.ssgproject.content_rule_two]")
    assert rules.fixed_anyway(site, content) == {"one", "also_one", "Two"}
    with pytest.raises(UsageError, match="line 2: 'thre' in `fix_anyway`") as refusal:
        rules.fixed_anyway(read("\nfix_anyway: thre"), content)
    assert refusal.value.cure == "Did you mean three?"
