"""Briefings, typed edits and cheap tries on the real lab. A script plays the agents."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cli import forge, recorded
from tests.support.scripted import (
    FINISH,
    KEEP,
    REVERT,
    call,
    last_message,
    script,
    select,
    whole_text,
)

pytestmark = pytest.mark.lab

GIVE_UP = call("give_up", reason="enough")
AUDIT = "-a always,exit -F arch={} -S rename -F auid>=1000 -F auid!=unset -F key=delete"
FORWARD = "net.ipv4.conf.all.accept_redirects"
# By rule: what its briefing must hold, and the edits that close it.
CLOSED_BY_EDITS = {
    "audit_rules_file_deletion_events_rename": (
        [f"> {AUDIT.format('b32')}\n> {AUDIT.format('b64')}\nCall add_line"],
        [
            call("add_line", path="/etc/audit/rules.d/stig.rules", lines=[AUDIT.format(arch)])
            for arch in ("b32", "b64")
        ],
    ),
    "accounts_maximum_age_login_defs": (
        [
            "/etc/login.defs has this, which is wrong:\n> PASS_MAX_DAYS 99999",
            "must read: PASS_MAX_DAYS 60",
        ],
        [call("set_option", path="/etc/login.defs", name="PASS_MAX_DAYS", value="60")],
    ),
    "no_empty_passwords": (
        ["No line may hold `nullok`"],
        [
            call("replace_line", path=f"/etc/pam.d/{name}-auth", old="nullok", new="")
            for name in ("password", "system")
        ],
    ),
    "sysctl_net_ipv4_conf_all_accept_redirects": (
        [
            f"> /usr/lib/sysctl.d/vpn.conf has:\n> {FORWARD} = 1",
            "set_option on /usr/lib/sysctl.d/vpn.conf",
        ],
        [
            call(
                "set_option",
                path="/usr/lib/sysctl.d/vpn.conf",
                name=FORWARD,
                value="0",
                section="x",
            )
        ],
    ),
    "directory_permissions_sshd_config_d": (
        ["/etc/ssh/sshd_config.d has 0755", "the mode 0700 or less"],
        [call("set_mode", paths=["/etc/ssh/sshd_config.d"], mode="0700")],
    ),
    "file_groupowner_etc_gshadow": (
        ["must have the group root\nCall set_owner."],
        [call("set_owner", paths=["/etc/gshadow"], group="root")],
    ),
    "logind_session_timeout": (
        ["> [Login]\n> StopIdleSessionSec=600\nCall add_line"],
        [
            call(
                "add_line",
                path="/etc/systemd/logind.conf.d/stig.conf",
                lines=["[Login]", "StopIdleSessionSec=600"],
            )
        ],
    ),
    "service_debug-shell_disabled": (
        ["debug-shell.service must be masked"],
        [call("set_unit", name="debug-shell.service", state="masked")],
    ),
    "package_gnutls-utils_installed": (
        ["The package gnutls-utils must be installed"],
        [call("set_package", name="gnutls-utils", state="installed")],
    ),
}
ONLY_BRIEFED = {
    "network_configure_name_resolution": ["Either:", "nameserver <any>", "Or:", "hosts: files dns"],
    "mount_option_tmp_noexec": ["/tmp must be mounted with noexec"],
    "accounts_authorized_local_users": ["\n> man:"],
    "accounts_password_set_max_life_existing": ["> the account admin"],
}


def remediate(lab, server, rules):
    tailoring = lab.tailoring(*rules)
    flags = ("--json", "--no-vendor-fixes")
    return forge("remediate", *flags, llm_base_url=server.url, tailoring=tailoring)


def test_each_kind_of_check_is_put_plainly_and_each_kind_of_edit_closes_its_rule(lab, server):
    lab.root(
        f"printf '{FORWARD} = 1\\nnet.ipv4.ip_default_ttl = 64\\n' > /usr/lib/sysctl.d/vpn.conf"
    )
    rules = sorted([*CLOSED_BY_EDITS, *ONLY_BRIEFED], key=lambda rule: "max_life" in rule)
    edits = [call for r in rules for call in CLOSED_BY_EDITS.get(r, ((), [GIVE_UP]))[1]]
    server.play(architect=[*map(select, rules), FINISH], worker=edits, auditor=[KEEP])

    ended = remediate(lab, server, rules)

    told = "\n".join(map(whole_text, server.requests["worker"]))
    wanted = {rule: case[0] for rule, case in CLOSED_BY_EDITS.items()} | ONLY_BRIEFED
    assert [words for each in wanted.values() for words in each if words not in told] == []
    assert ["> root:" in told, "$6$" in told, "192.168.0.1\n" in told] == [False] * 3
    assert {ended.outcomes[rule] for rule in CLOSED_BY_EDITS} <= {"fixed", "pending_reboot"}
    assert set(lab.scan(*CLOSED_BY_EDITS).values()) == {"pass"}
    assert lab.root("cat /usr/lib/sysctl.d/vpn.conf /etc/sysctl.d/vpn.conf").splitlines() == [
        *(f"{FORWARD} = 1", "net.ipv4.ip_default_ttl = 64"),
        *(f"{FORWARD} = 0", "net.ipv4.ip_default_ttl = 64"),
    ]
    after, scripts = lab.fingerprint(), recorded("SELECT data FROM changes WHERE state = 'kept'")
    for (data,) in scripts:
        lab.root(json.loads(data)["script"]["fix"])
    assert (len(scripts), lab.fingerprint()) == (len(CLOSED_BY_EDITS), after)


def test_failed_tries_at_files_cost_no_outage_and_leave_nothing(lab, server):
    rule = "sshd_disable_root_login"
    answers, started = [], "systemctl show -p InvocationID nginx sshd postgresql"
    before, stop = lab.root(started), threading.Event()
    tries = {
        "Invalid syntax": call("set_option", path="/etc/ssh/sshd_config", name="Root", value="no"),
        "still fails": call("add_line", path="/etc/ssh/sshd_config", lines=["# no root"]),
        "deny.conf": call("add_line", path="/etc/nginx/conf.d/deny.conf", lines=["deny all;"]),
    }
    server.play(architect=[select(rule), FINISH], worker=[*tries.values(), GIVE_UP])

    def watch():
        while not stop.wait(0.05):
            answers.append(lab.app_answers())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            ended = remediate(lab, server, [rule])
        finally:
            stop.set()

    results = map(last_message, server.requests["worker"][1:])
    assert [
        (cause, said) for cause, said in zip(tries, results, strict=True) if cause not in said
    ] == []
    assert (ended.outcomes, server.requests["auditor"]) == ({rule: "deferred"}, [])
    assert (set(answers), lab.root(started), lab.differences()) == ({True}, before, [])


def test_the_worker_can_look_things_up_but_finds_no_secret(lab, server):
    rule = "sshd_disable_root_login"
    lab.root("printf 'uri ldap://dir\\nbindpw Tr0ub4dor\\n' > /etc/nslcd.conf")
    looks = [
        (call("search_host", path="/etc", text="ldap://dir"), "> nslcd.conf:1: uri ldap://dir"),
        (call("search_host", path="/etc", text="bindpw Tr0"), "No line"),
        (call("search_host", path="/etc/shadow"), "No line"),
        (call("inspect_host", what="package", name="aide"), "Available Packages"),
        (call("inspect_host", what="package", name="nonesuch"), "No matching Packages"),
        (call("inspect_host", what="unit", name="nginx"), "ExecStart=/usr/sbin/nginx"),
        (call("inspect_host", what="ports"), ":80/tcp nginx"),
    ]
    server.play(architect=[select(rule), FINISH], worker=[*(look for look, _ in looks), GIVE_UP])
    remediate(lab, server, [rule])
    lab.root("rm /etc/nslcd.conf")
    results = zip(looks, map(last_message, server.requests["worker"][1:]), strict=True)
    assert [(wanted, said) for (_, wanted), said in results if wanted not in said] == []


def test_a_fix_that_leaves_a_broken_line_for_sysctl_is_not_kept(lab, server):
    rule = "sysctl_net_ipv4_conf_all_accept_redirects"
    fix = f"printf '[all]\\n{FORWARD} = 0\\n' > /etc/sysctl.d/zz.conf; sysctl -w {FORWARD}=0"
    server.play(architect=[select(rule), FINISH], worker=[script(fix)], auditor=[REVERT])
    assert remediate(lab, server, [rule]).outcomes == {rule: "reverted"}
    assert "systemd-sysctl would fail" in last_message(server.requests["auditor"][0])
