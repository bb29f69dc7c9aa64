"""Each parser of a fact, against recorded and written text. README.md says which is which."""

from pathlib import Path

import pytest

from gemma_forge.on_host.system import (
    accounts,
    firewall,
    loaded_audit,
    mounts,
    network,
    packages,
    ports,
    processes,
    selinux,
    sysctls,
    units,
)
from gemma_forge.on_host.system.accounts import Group, ShadowEntry, User
from gemma_forge.on_host.system.mounts import FstabLine
from gemma_forge.on_host.system.packages import Dependency, Shipped
from gemma_forge.on_host.system.processes import LoadedFile, ProcessStatus
from gemma_forge.on_host.system.units import EnvironmentFile, Unit, Version


def sample(name):
    return (Path(__file__).parent / name).read_text()


def test_listeners_keep_their_address_as_ss_writes_it():
    found = ports.parse(sample("recorded/ss.txt"))
    assert [one.endpoint for one in found if not one.is_loopback] == [
        *("0.0.0.0:9005/udp", "0.0.0.0:22/tcp", "0.0.0.0:80/tcp", "*:9002/tcp", "[::]:22/tcp")
    ]
    local = {one.endpoint for one in found if one.is_loopback}
    assert {"127.0.0.53%lo:9004/udp", "[::1]:9001/tcp", "[::ffff:127.0.0.1]:9003/tcp"} <= local
    assert [one.programs for one in found if one.port == 80] == [("nginx",)]


def test_listeners_on_one_device_and_of_several_programs_or_none():
    found = ports.parse(sample("written/ss.txt"))
    assert [(one.address, one.port, one.programs, one.is_link_local) for one in found] == [
        ("[fe80::5054:ff:fe12:3456]%eth0", 546, ("NetworkManager",), True),
        ("0.0.0.0", 111, ("rpcbind", "systemd"), False),
        ("0.0.0.0", 2049, (), False),
        ("*%eth0", 8080, ("my app: main",), False),
    ]


def test_mount_points_lose_their_escapes_and_stacked_mounts_keep_their_order():
    assert mounts.stored_form(
        mounts.lasting(mounts.parse_mountinfo(sample("recorded/mountinfo.txt")))
    ) == {
        "/dev/shm": ["tmpfs rw,nosuid,nodev"],
        "/srv/my data": ["tmpfs rw,nodev,relatime"],
        "/srv/tab\there": ["tmpfs rw,relatime"],
        "/srv/back\\slash": ["tmpfs rw,relatime"],  # its source is empty
        "/srv/stacked": ["tmpfs rw,relatime", "tmpfs rw,noexec,relatime"],
    }


def test_a_read_only_file_system_makes_its_mount_read_only_and_automatic_mounts_do_not_last():
    lasting = mounts.lasting(mounts.parse_mountinfo(sample("written/mountinfo.txt")))
    assert mounts.stored_form(lasting) == {
        "/": ["xfs rw,relatime"],
        "/boot": ["xfs rw,nosuid,nodev,relatime"],
        "/data": ["ext4 ro,noatime"],
    }
    assert [mount.is_read_only for mount in lasting] == [False, False, True]
    assert lasting[2].all_options == ("ro", "noatime", "seclabel", "errors=remount-ro")


def test_fstab_with_escapes_comments_and_damage():
    uuid = "UUID=1b2c3d4e-0000-4000-8000-123456789abc"
    assert mounts.parse_fstab(sample("written/fstab.txt")) == [
        FstabLine("/dev/mapper/rl-root", "/", "xfs", ("defaults",), False),
        FstabLine(uuid, "/boot", "xfs", ("nodev", "nosuid"), False),
        FstabLine("LABEL=my disk", "/srv/my data", "ext4", ("nodev", "noexec"), False),
        FstabLine("sshfs#backup@files:/", "/backup", "fuse", ("noauto",), False),
        FstabLine("tmpfs", "/tmp", "tmpfs", ("defaults",), False),
        FstabLine("/dev/vdc", "/data", "xfs", ("defaults",), True),
        FstabLine("stray", "", "", ("defaults",), True),
    ]


def test_disks_come_parents_first_with_points_that_can_be_mounted_again():
    disks = mounts.parse_disks(sample("written/findmnt.txt"))
    assert [(uuid[-4:], point) for uuid, point in disks] == [
        ("0001", "/"),
        ("0002", "/boot"),
        ("2C3D", "/boot/efi"),
        ("0003", "/srv/my café"),
    ]


def test_users():
    users = accounts.parse_passwd(sample("recorded/passwd.txt"))
    assert list(users) == ["root", "_apt", "nobody", "postgres"]
    assert users["postgres"] == User("postgres", "x", 101, 105, "/var/lib/postgresql", "/bin/bash")


def test_only_the_users_that_glibc_would_find_count():
    assert list(accounts.parse_passwd(sample("written/passwd.txt")).values()) == [
        User("root", "x", 0, 0, "/root", "/bin/bash"),
        User("short", "x", 1002, 1002, "/home/short", ""),
    ]


def test_shadow_tells_an_empty_field_from_zero_and_never_prints_a_hash():
    entries = accounts.parse_shadow(sample("written/shadow.txt"))
    assert list(entries.values()) == [
        ShadowEntry("root", "$6$salt$notarealhash", None, 0, 99999, 7, None, None),
        ShadowEntry("sshd", "!!", 19800, None, None, None, None, None),
        ShadowEntry("leaver", "!$6$salt$notarealhash", 0, 1, 60, 7, 35, 20000),
        ShadowEntry("short", "*", 19800, 0, 60, 7, None, None),
    ]
    assert "notarealhash" not in repr(entries)


def test_groups():
    assert accounts.parse_group(sample("written/group.txt")) == [
        Group("wheel", 10, ("admin", "backup")),
        Group("empty", 1000, ()),
        Group("short", 1001, ()),
        Group("wheel", 10, ("late",)),
    ]


def test_a_service_with_repeated_properties_and_spaces_in_its_paths():
    [service] = units.parse_show(sample("recorded/show_service.txt"), "Id,ExecStartPost")
    assert (service["Id"], service["ExecStartPost"]) == ("sample.service", "")
    assert service["Environment"] == 'A=b "C=d e"'
    assert units.commands_in(service["ExecStartPre"]) == [
        ["/bin/true", "one"],
        ["/bin/echo", "two", "three"],  # it runs under another name
    ]
    assert units.commands_in(service["ExecStart"]) == [["/opt/my app/a) b (c", "20"]]
    assert units.parse_environment_files(service["EnvironmentFiles"]) == [
        EnvironmentFile("/opt/my app/env", is_required=True),
        EnvironmentFile("/etc/sysconfig/sample", is_required=False),
    ]


def test_a_pattern_that_matches_no_unit_shows_none():
    assert units.parse_show("", "Id") == []


def test_units_that_run_are_skipped_keep_crashing_or_have_no_file():
    found = units.units_from(
        units.parse_show(sample("recorded/show_units.txt"), units.UNIT_PROPERTIES)
    )
    idle = Unit("inactive", "", 0, False, [], False, False, False, False)
    assert found == {  # without the job that a timer starts
        "nginx.service": Unit(
            "active", "4d85641b53c344f7ae363a7097bcb086", 114, True, [], True, False, False, False
        ),
        "skipped.service": idle._replace(wanted=True, skipped=True),
        "crashing.service": idle._replace(
            state="activating", invocation="57d590e2301643cfa628ce2b9623c29b", restarting=True
        ),
        "missing.service": idle._replace(has_file=False),
    }


def test_the_list_of_units():
    running = {"nginx.service": "first", "systemd-journald.socket": "second"}
    found = units.parse_list(sample("recorded/list_units.txt"), running)
    assert len(found) == 6
    assert found["nginx.service"] == Version("loaded", "active", "running", "first")
    assert found["systemd-journald.socket"] == Version("loaded", "active", "running", "")
    assert found["plymouth-start.service"] == Version("not-found", "inactive", "dead", "")


def test_the_status_of_a_process_whose_name_has_spaces_and_parentheses():
    assert processes.parse_stat(sample("recorded/stat.txt")) == ProcessStatus("S", 219, 1334880)
    assert processes.parse_stat("") is None


def test_loaded_code_has_whole_paths_and_only_files():
    assert processes.parse_maps(sample("recorded/maps.txt")) == [
        LoadedFile("/opt/my app/old", is_deleted=True),
        LoadedFile("/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", is_deleted=False),
        LoadedFile("/usr/lib/x86_64-linux-gnu/libc.so.6", is_deleted=False),
    ]
    assert processes.parse_maps(sample("written/maps.txt")) == [
        LoadedFile("/opt/my app/libplugin.so", is_deleted=False)
    ]


@pytest.mark.parametrize(
    ("cgroups", "service"),
    [
        (sample("recorded/cgroup.txt"), "sample.service"),
        ("0::/system.slice/system-getty.slice/getty@tty1.service\n", "getty@tty1.service"),
        ("0::/user.slice/user-1000.slice/user@1000.service/init.scope\n", None),
    ],
)
def test_the_service_of_a_process(cgroups, service):
    assert processes.parse_service(cgroups) == service


def test_available_memory():
    assert processes.parse_available_memory(sample("recorded/meminfo.txt")) == 23521428 * 1024


def test_devices_and_routes():
    devices = network.parse_devices(sample("recorded/ip_address.json"))
    routes = network.parse_routes(sample("recorded/ip_route.json"))
    assert [(device.link_type, device.leads_outside) for device in devices] == [
        ("loopback", False),
        ("ether", True),
    ]
    gateway = network.parse_routes('[{"dst":"default","gateway":"192.0.2.1","dev":"host0"}]')
    assert network.stored_form(devices, routes + gateway) == {
        "blackhole 198.51.100.0/24": "blocks",
        "lo": "up 127.0.0.1",
        "host0": "up 192.0.2.2 192.0.2.1",
    }


def test_package_names_may_hold_dashes():
    keys = packages.parse_keys(sample("recorded/rpm_all.txt"))
    names = ["redhat-release", "kernel", "kernel-core", "python3-psycopg2"]
    assert [packages.name_of(key) for key in keys] == names
    assert packages.name_of("gpg-pubkey-350d275d-6279464b.(none)") == "gpg-pubkey"


def test_files_that_no_package_owns():
    said = sample("recorded/rpm_owners.txt")
    assert packages.parse_unowned(said) == ["/opt/my app/env", "/etc/redhat-release"]
    assert packages.parse_keys(said) == []


def test_the_files_of_a_package():
    assert packages.parse_files(sample("written/rpm_files.txt")) == [
        ("/etc/ssh", Shipped(0o40755, "", is_config=False)),
        ("/etc/ssh/sshd_config", Shipped(0o100600, "ab" * 32, is_config=True)),
        ("/usr/lib/my app/sshd", Shipped(0o120777, "../../sbin/sshd", is_config=False)),
    ]


def test_what_a_removal_would_break():
    assert packages.parse_dependencies(sample("written/rpm_erase.txt")) == [
        Dependency("libaudit.so.1()(64bit)", "pam-1.5.1-19.el9.x86_64"),
        Dependency("audit-libs(x86-64)", "audit-3.1.2-2.el9.x86_64"),
    ]


def test_the_audit_systems_switches_and_rules():
    switches = {"-e": "2", "-f": "1", "-b": "8192", "--loginuid-immutable": "on"}
    assert loaded_audit.parse_status(sample("written/auditctl_status.txt")) == switches
    assert loaded_audit.parse_status("") == {}
    rules = sample("written/auditctl_rules.txt")
    assert loaded_audit.parse_rules(rules) == rules.splitlines()
    assert loaded_audit.parse_rules("No rules\n") == []


def test_firewall_tables_of_other_programs_are_not_read():
    ruleset = sample("written/nft_ruleset.txt")
    assert firewall.parse_tables(ruleset) == {
        "inet site": ruleset.partition("\ntable ip nat")[0],
        "ip nat": firewall.FOREIGN,
    }


def test_firewall_zones():
    assert firewall.parse_zones(sample("written/firewall_zones.txt")) == [
        ("drop", "target", "DROP"),
        ("public", "target", "default"),
        ("public", "interface", "eth0"),
        ("public", "source", "2001:db8::/32"),
        ("public", "service", "cockpit"),
        ("public", "service", "ssh"),
        ("public", "port", "8000-8010/tcp"),
        ("public", "rich-rule", 'rule family="ipv6" source address="2001:db8::1" reject'),
    ]


def test_the_dot_in_a_vlan_devices_name_is_a_slash_in_its_settings_name():
    path, name = "/proc/sys/net/ipv4/conf/eth0.5/rp_filter", "net.ipv4.conf.eth0/5.rp_filter"
    assert (sysctls.name_of(path), sysctls.path_of(name)) == (name, path)


def test_selinux_files_are_read_without_their_comments():
    config = selinux.parse_config(sample("written/selinux_config.txt"))
    assert config == {"SELINUX": "enforcing", "SELINUXTYPE": "targeted"}
    users = selinux.parse_users(sample("written/seusers.txt"))
    assert users == {"%wheel": "staff_u", "root": "unconfined_u", "__default__": "unconfined_u"}
