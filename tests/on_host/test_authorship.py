"""The evidence for whose work a change is: messages, scopes, units' links and the ledger's sums."""

import os
import struct
import time
from pathlib import Path

import pytest

from gemma_forge.on_host.attribution import after_reboot, runtime, scopes, unit_causes
from gemma_forge.on_host.system import units
from gemma_forge.on_host.system.units import Unit
from gemma_forge.on_host.tracing import messages
from gemma_forge.on_host.tracing.journal import ENTRUSTED
from tests.support.trees import OpenChange, shell


def dbus_call(order, path, member, *arguments):
    def text(value):
        return struct.pack(f"{order}I", len(value)) + value.encode() + b"\0"

    def padded(data, size):
        return data + b"\0" * (-len(data) % size)

    signature = bytes([len(arguments)]) + b"s" * len(arguments) + b"\0"
    fields = padded(b"\10\1g\0" + signature, 8) + padded(b"\1\1o\0" + text(path), 8)
    fields += b"\3\1s\0" + text(member)
    body = b"".join(padded(text(argument), 4) for argument in arguments)
    head = {"<": b"l", ">": b"B"}[order] + struct.pack(f"{order}3B3I", 1, 0, 1, 0, 1, len(fields))
    return padded(head + fields, 8) + body


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("unit", ["a.service", f"{'a' * 39}.service"])
def test_a_method_call_is_read_in_either_byte_order(order, unit):
    data = dbus_call(order, "/org/freedesktop/systemd1", "StopUnit", unit, "replace")
    found = messages.method_call(data)
    assert (found.member, found.words) == ("StopUnit", [unit, "replace"])
    for size in range(len(data)):
        messages.method_call(data[:size])  # a message that is cut short raises nothing


@pytest.mark.parametrize(
    ("kind", "payload", "part"),
    [
        (16, b"\0\0\0\x0a", "firewall"),
        (16, bytes(16), "network"),
        (25, bytes(12), "network"),
        (26, bytes(12), None),  # lists the routes
        (1011, bytes(40), "audit"),
        (1112, b"op=login", None),  # as PAM logs a login
    ],
)
def test_only_a_netlink_message_that_changes_something_is_an_order(kind, payload, part):
    message = struct.pack("IHHII", 16 + len(payload), kind, 1, 0, 0) + payload
    assert messages.part_changed_by(message) == part


def test_a_sysctl_brings_only_those_that_the_kernel_sets_with_it():
    scope = scopes.of_sysctl("/proc/sys/net/ipv4/conf/default/rp_filter")
    names = ("conf/eth0/rp_filter", "conf/eth0/forwarding", "tcp_keepalive_time")
    found = [scopes.includes(scope, "sysctls", f"/proc/sys/net/ipv4/{name}") for name in names]
    assert found == [True, False, False]


def test_a_unit_may_change_what_its_commands_and_its_script_name(tmp_path):
    assert scopes.of_commands(["chronyd.service", "/usr/sbin/chronyd"]) == {"files": []}
    (tmp_path / "job.sh").write_text("nft -f /etc/site/rules\n")
    scope = scopes.of_commands(["/bin/sh", f"{tmp_path}/job.sh"])
    assert (scope["files"], scope["firewall"]) == (["/etc/site/rules"], ["*"])


def test_rules_that_others_add_to_the_fixs_table_stay():
    def table(*rules):
        return "table inet site {\n\tchain in {\n" + "".join(f"\t\t{r}\n" for r in rules) + "\t}\n}"

    moves = [
        {"firewall": {"inet site": [table(), table("fix 1")]}},
        {"firewall": {"inet site": [table("fix 1", "ban"), table("fix 1", "ban", "fix 2")]}},
    ]
    ended = table("fix 1", "ban", "fix 2", "ban 2")
    assert runtime.net("firewall", {"inet site": ended}, moves) == {
        "inet site": [table("ban", "ban 2"), ended]
    }


def test_a_value_that_someone_sets_after_the_fix_is_not_the_fixs():
    assert runtime.net("sysctls", {"key": "2"}, [{"sysctls": {"key": ["0", "1"]}}]) == {}


def test_units_follow_the_one_that_the_fix_named_only_the_way_that_systemd_moves_them(monkeypatch):
    links = {
        "db.service": {"Wants": "helpers.target sysinit.target", "RequiredBy": "app.service"},
        "helpers.target": {"Wants": "helper.service"},
        "sysinit.target": {"Wants": "theirs.service"},
        "report.service": {"Requires": "db.service"},
        "front.service": {"BindsTo": "app.service"},
    }
    monkeypatch.setattr(
        units, "show", lambda _, names: [{"Id": name, **links.get(name, {})} for name in names]
    )
    started = ["helper.service", "report.service", "theirs.service"]
    own = unit_causes.of_fixes(["db.service"], started, ["app.service", "front.service", "x.timer"])
    assert own == {"helper.service", "app.service", "front.service"}


def test_after_a_reboot_a_unit_that_someone_else_enabled_or_disabled_stays_so(tmp_path):
    def unit(activity, *, wanted):
        return Unit(activity, "", 1, False, [], wanted, False, False, False)

    on, off = unit("active", wanted=True), unit("inactive", wanted=False)
    Path("etc").mkdir()
    coverage = OpenChange("store", settings=[f"{tmp_path}/etc"]).journal.coverage
    for name in ("theirs on", "fix on"):
        os.symlink("/dev/null", f"etc/{name}")
    units = {"theirs on": [off, on], "fix on": [off, on], "theirs off": [on, off]}
    units |= {"fix off": [on, off], "broken": [on, unit("inactive", wanted=True)]}
    own = {f"{tmp_path}/etc/fix on", "fix off"}
    kept = after_reboot.without_others({"units": units}, own, time.time_ns() - 10**11, coverage)
    assert sorted(kept["units"]) == ["broken", "fix off", "fix on"]


def test_of_the_settings_that_change_beside_a_fix_only_the_entrusted_go_back(tmp_path):
    shell("mkdir -p etc/firewalld; echo old | tee etc/hosts etc/firewalld/zone")
    change = OpenChange("store", settings=[f"{tmp_path}/etc"])
    change.journal.note(**{ENTRUSTED: [f"{tmp_path}/etc/firewalld"]})
    change.journal.watch_settings()
    shell("echo new | tee etc/hosts etc/firewalld/zone")
    change.reload()  # as after a crash
    assert change.restore() == []
    assert shell("cat etc/hosts etc/firewalld/zone").split() == ["new", "old"]
    assert [step.path for step in change.journal.others] == [f"{tmp_path}/etc/hosts"]
