"""Each kind of evidence of use, on a host whose files and commands a test supplies."""

import datetime
import os
import time
from pathlib import Path

import pytest

from gemma_forge.on_host.daemons.common.reader import Line, Setting
from gemma_forge.on_host.daemons.common.readings import Reading
from gemma_forge.on_host.in_use import (
    asymmetric_routes,
    forwarding,
    kernel_modules,
    mount_options,
    network_mounts,
    password_age,
    router_advertisements,
    selinux_denials,
    user_namespaces,
    wireless,
)
from gemma_forge.on_host.in_use.guard import UseWatch
from gemma_forge.on_host.in_use.use import SERVICE_PROPERTIES, UseContext
from gemma_forge.on_host.system import accounts, commands, cron, files, processes, units
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.protocol.conventions import MAXIMUM_AGE
from gemma_forge.protocol.messages.in_use import RuleDemand
from gemma_forge.protocol.rule_spec import ExpectedSetting

TODAY = int(time.time() // 86400)
ALL_FORWARDING = "net.ipv4.conf.all.forwarding"


class Host:
    """`files` has texts by path, and `printed` the output of commands, by how they begin."""

    def __init__(self):
        self.files, self.printed, self.settings = {}, {}, {}
        self.services, self.crontab = [], ""

    def run(self, argv, *_):
        line = " ".join(argv)
        said = next((out for begin, out in self.printed.items() if line.startswith(begin)), "")
        return CommandOutput(0, said, "")

    def of(self, programs):
        return {name: Reading(self.settings.get(name, []), frozenset()) for name in programs}

    def context(self):
        blank = dict.fromkeys(SERVICE_PROPERTIES.split(","), "")
        jobs = cron.parse(self.crontab, "/etc/crontab")
        return UseContext("admin", self, [blank | one for one in self.services], jobs)

    def set_sysctl(self, name, value):
        self.files[f"/proc/sys/{name.replace('.', '/')}"] = f"{value}\n"

    def route_through(self, *devices):
        self.files["/proc/net/route"] = "Iface\tGateway\n" + "".join(f"{d}\t0\n" for d in devices)

    def mount(self, *mounted):
        """Each is a point, a type and options."""
        self.files["/proc/self/mountinfo"] = "".join(
            f"1 1 0:1 / {point} {options} - {kind} none rw\n" for point, kind, options in mounted
        )


@pytest.fixture
def host(monkeypatch):
    host = Host()
    monkeypatch.setattr(files, "text_of", lambda path: host.files.get(path, ""))
    monkeypatch.setattr(processes, "all_pids", list)
    for module in (commands, password_age, mount_options):
        monkeypatch.setattr(module, "run", host.run)
    return host


def wants(program, name, value):
    return RuleDemand("rule", [ExpectedSetting(program, name, value, name)])


def ended(watch):
    return [effect.text for effect in watch.ended_uses()]


# Forwarding


@pytest.fixture
def router(host):
    host.route_through("eth0", "eth1", "lo")
    for name in ("ip_forward", "conf.all.forwarding", "conf.eth0.forwarding"):
        host.set_sysctl(f"net.ipv4.{name}", 1)
    return host


@pytest.mark.parametrize(
    ("devices", "is_on", "packets", "evidence"),
    [
        (["eth0", "eth1"], 1, 0, "routes between eth0, eth1"),
        (["eth0"], 1, 7, "has forwarded packets since its boot"),
        (["eth0", "lo", "*"], 1, 0, None),
        (["eth0", "eth1"], 0, 7, None),
    ],
)
def test_forwarding_is_in_use_if_it_is_on_and_has_work(host, devices, is_on, packets, evidence):
    host.route_through(*devices)
    host.set_sysctl("net.ipv4.conf.eth0.forwarding", is_on)
    host.files["/proc/net/snmp"] = f"Ip: Forwarding ForwDatagrams\nIp: 1 {packets}\nIcmp: In\n"
    use = forwarding.Ipv4Forwarding(host.context())
    harm = evidence and f"stop IPv4 forwarding on a host that {evidence}"
    assert use.harm_of_rule(wants("sysctl", ALL_FORWARDING, "0")) == harm
    assert use.harm_of_rule(wants("sysctl", ALL_FORWARDING, "1")) is None


def test_ipv6_routes_that_every_device_has_are_no_evidence(host):
    def route(prefix, device):
        return f"{prefix:0<32} 40 {'0' * 32} 00 {'0' * 32} 00000100 00000001 00000000 1 {device}\n"

    name, routes = "net.ipv6.conf.all.forwarding", "/proc/net/ipv6_route"
    host.set_sysctl(name, 1)
    host.files[routes] = route("20010db8", "eth0") + route("fe80", "eth1") + route("ff", "eth1")
    rule = wants("sysctl", name, "0")
    assert forwarding.Ipv6Forwarding(host.context()).harm_of_rule(rule) is None
    host.files[routes] += route("fd00", "wg0")
    assert "between eth0, wg0" in forwarding.Ipv6Forwarding(host.context()).harm_of_rule(rule)


@pytest.mark.parametrize(
    ("script", "is_refused"),
    [
        ("sysctl -w net.ipv4.ip_forward=0", True),
        ("echo 'net.ipv4.conf.all.forwarding = 0' > /etc/sysctl.d/a.conf; sysctl --system", True),
        ("echo 0 > /proc/sys/net/ipv4/conf/eth0/forwarding", True),
        ("echo '0' | tee /proc/sys/net/ipv4/ip_forward", True),
        ("# net.ipv4.ip_forward=0 must not be set\nsysctl --system", False),
        ("sysctl -w net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0", False),
    ],
)
def test_a_script_that_plainly_stops_a_router_is_not_run(router, script, is_refused):
    watch = UseWatch([forwarding.Ipv4Forwarding(router.context())])
    assert bool(watch.objections_to(script)) == is_refused


def test_only_the_fix_that_stops_forwarding_now_or_at_the_next_boot_is_blamed(router):
    uses = [forwarding.Ipv4Forwarding(router.context())]
    said = ["would stop IPv4 forwarding on a host that routes between eth0, eth1"]
    first = UseWatch(uses)
    router.settings["sysctl"] = [Setting(ALL_FORWARDING, "0")]
    assert ended(first) == said
    second = UseWatch(uses)
    assert ended(second) == []
    router.set_sysctl("net.ipv4.ip_forward", 0)
    assert ended(second) == said


@pytest.mark.parametrize(
    ("route", "own_filter", "is_in_use"),
    [
        ('"dev": "eth0", "gateway": "192.0.2.1"', 0, True),
        ('"dev": "eth0"', 0, False),  # the peer is a neighbour of eth0
        ('"dev": "eth1", "gateway": "198.51.100.1"', 0, False),
        ('"dev": "eth0", "gateway": "192.0.2.1"', 1, False),  # its packets cannot come by eth1
        ('"dev": "eth0", "gateway": "192.0.2.1"', 2, False),  # the device's own value wins
    ],
)
def test_strict_filtering_is_held_back_by_an_asymmetric_connection(
    host, route, own_filter, is_in_use
):
    name = "net.ipv4.conf.all.rp_filter"
    host.route_through("eth0", "eth1")
    host.set_sysctl(name, 0)
    host.set_sysctl("net.ipv4.conf.eth1.rp_filter", own_filter)
    host.printed = {
        "ip -json address": '[{"ifname": "eth1", "flags": [], "link_type": "ether", '
        '"addr_info": [{"family": "inet", "local": "198.51.100.2"}]}]',
        "ss": "ESTAB 0      0      [::ffff:198.51.100.2]:443  [::ffff:203.0.113.9]:50000\n",
        "ip -json -4 route get 203.0.113.9 from 198.51.100.2": f'[{{"dst": "a", {route}}}]',
    }
    use = asymmetric_routes.AsymmetricRoutes(host.context())
    harm = "drop the packets of 203.0.113.9, which reaches eth1 and is answered by eth0"
    assert use.harm_of_rule(wants("sysctl", name, "1")) == (harm if is_in_use else None)


@pytest.mark.parametrize(
    ("path", "device", "value", "is_in_use"),
    [
        ("/etc/sysctl.d/a.conf", "eth1", "0", True),
        ("/etc/sysctl.d/a.conf", "all", "2", True),
        ("/etc/sysctl.d/a.conf", "all", "0", False),
        ("/etc/sysctl.d/a.conf", "eth1", "2", False),
        ("/usr/lib/sysctl.d/a.conf", "all", "2", False),
    ],
)
def test_strict_filtering_is_held_back_by_the_sites_own_line(
    router, path, device, value, is_in_use
):
    name = f"net.ipv4.conf.{device}.rp_filter"
    router.set_sysctl(name, value)
    router.settings["sysctl"] = [Setting(name, value, Line(path, 3))]
    router.printed["ip -json address"] = "[]"
    use = asymmetric_routes.AsymmetricRoutes(router.context())
    harm = use.harm_of_rule(wants("sysctl", "net.ipv4.conf.all.rp_filter", "1"))
    assert f"which {path}:3 lets in" in harm if is_in_use else harm is None


def test_a_device_that_learns_its_routes_needs_the_default_unless_a_file_names_it(host):
    def harm():
        rule = wants("sysctl", "net.ipv6.conf.default.accept_ra", "0")
        return router_advertisements.RouterAdvertisements(host.context()).harm_of_rule(rule)

    own = "net.ipv6.conf.wan6.accept_ra"
    host.printed["ip -json -6 route"] = '[{"dst": "default", "dev": "wan6"}]'
    host.set_sysctl(own, 0)  # as NetworkManager sets it
    assert harm() is None
    host.set_sysctl(own, 1)
    assert "routes from wan6" in harm()
    host.settings["sysctl"] = [Setting(own, "1")]
    assert harm() is None


def test_user_namespaces_are_in_use_while_a_unit_asks_for_one(host, monkeypatch):
    monkeypatch.setattr(user_namespaces, "PATH", ".")
    rule = wants("sysctl", "user.max_user_namespaces", "0")
    host.services = [{"Id": "plain.service", "PrivateUsers": "no"}]
    assert user_namespaces.UserNamespaces(host.context()).harm_of_rule(rule) is None
    host.services.append({"Id": "boxed.service", "PrivateUsers": "yes"})
    Path("podman").touch(0o755)
    harm = user_namespaces.UserNamespaces(host.context()).harm_of_rule(rule)
    assert harm == "stop what needs a user namespace: boxed.service, podman"


# Password age

AGE_RULE = RuleDemand("accounts_password_set_max_life_existing", values={MAXIMUM_AGE: "60"})
JOB = "0 1 * * * etl /usr/bin/export --password hunter2"


def account(host, name="etl", *, password="$6$a$b", age=50, ageing="99999:7::", has_key=False):
    home = Path(name).resolve()
    Path(home, ".ssh").mkdir(parents=True, exist_ok=True)
    Path(home, ".ssh/authorized_keys").write_text("a key" if has_key else "")
    host.files[accounts.PASSWD] = f"{name}:x:1001:1001::{home}:/bin/bash\n"
    host.files[accounts.SHADOW] = f"{name}:{password}:{TODAY - age}:0:{ageing}:\n"


def in_days(days):
    return datetime.date(1970, 1, 1) + datetime.timedelta(days=TODAY + days)


def harm_of_age(host):
    return password_age.PasswordAge(host.context()).harm_of_rule(AGE_RULE)


@pytest.mark.parametrize(
    ("entry", "when"),
    [
        ({"age": 50}, f"on {in_days(11)}"),
        ({"age": 0}, f"on {in_days(61)}"),
        ({"age": 61}, "at once"),
        ({"age": 0, "ageing": "90:7::"}, f"on {in_days(61)}"),
        ({"age": 0, "ageing": "30:7::"}, None),
        ({"password": "!!"}, None),
        ({"age": -9000}, None),
    ],
)
def test_a_password_age_names_the_account_the_day_and_the_job(host, entry, when):
    account(host, **entry)
    host.crontab = f"MAILTO=root\n{JOB}"
    said = f"expire the account etl {when}, which ends its cron jobs (/etc/crontab:2)"
    assert harm_of_age(host) == (said if when else None)


@pytest.mark.parametrize(("stack", "counts"), [("login", True), ("", False)])
def test_a_unit_counts_only_if_it_goes_through_pam(host, stack, counts):
    account(host)
    host.services = [{"Id": "etl.service", "User": "etl", "PAMName": stack}]
    assert ("ends its unit etl.service" in str(harm_of_age(host))) == counts


@pytest.mark.parametrize(
    ("name", "printed", "is_unattended"),
    [
        ("etl", {}, True),
        ("etl", {"last": "etl  ftpd17  192.0.2.9\n"}, True),
        ("etl", {"last": "etl  pts/0  192.0.2.9\n"}, False),
        ("etl", {"sudo": "User etl may run these:\n (ALL) ALL\n"}, False),
        ("etl", {"sudo": "User etl may run these:\n (ALL) NOPASSWD: ALL\n"}, True),
        ("admin", {}, False),
    ],
)
def test_a_key_counts_only_where_no_person_would_renew_the_password(
    host, name, printed, is_unattended
):
    account(host, name, has_key=True)
    host.printed, host.files[accounts.GROUP] = printed, "wheel:x:10:etl\n"
    assert ("ends its logins by key" in str(harm_of_age(host))) == is_unattended


def test_keys_are_looked_for_where_sshd_does(host):
    account(host)
    Path("etl.keys").write_text("a key")
    assert harm_of_age(host) is None
    host.settings["sshd"] = [Setting("authorizedkeysfile", f"none {Path.cwd()}/%u.keys")]
    assert "logins by key" in harm_of_age(host)


@pytest.mark.parametrize(
    ("ageing", "days"),
    [("60:7::", 11), (f"90:7::{TODAY + 5}", 5), ("90:7:35:", None), ("120:7::", None)],
)
def test_a_fix_that_brings_the_last_day_forward_is_found_by_what_it_does(host, ageing, days):
    host.crontab = JOB
    account(host, password="*", ageing="90:7::")
    watch = UseWatch([password_age.PasswordAge(host.context())])
    account(host, password="*", ageing=ageing)
    begun = [text.partition(",")[0] for text in ended(watch)]
    assert begun == ([f"would expire the account etl on {in_days(days)}"] if days else [])


def test_pam_lastlogs_limit_on_inactivity_ends_jobs_too(host, monkeypatch):
    host.crontab = JOB
    account(host)
    monkeypatch.setattr(accounts, "last_login", lambda _: (TODAY - 30) * 86400)
    watch = UseWatch([password_age.PasswordAge(host.context())])
    host.files["/etc/pam.d/system-auth"] = "account required pam_lastlog.so inactive=35\n"
    [said] = ended(watch)
    assert f"etl on {in_days(6)}" in said


# Mount options

HOME_NOEXEC = RuleDemand("mount_option_home_noexec")


@pytest.fixture
def program(host, monkeypatch):
    """A program on an NFS share, which is this test's folder."""
    monkeypatch.setattr(mount_options, "TEMPORARY_FOLDERS", ())
    path = Path("bin/job").resolve()
    path.parent.mkdir()
    path.write_text("#!/bin/sh\n")
    path.chmod(0o755)
    host.files[accounts.PASSWD] = f"etl:x:1001:1001::{Path.cwd()}:/bin/bash\n"
    host.files["/etc/fstab"] = f"files:/a {Path.cwd()} nfs defaults 0 0\n"
    host.mount(("/", "xfs", "rw"), (Path.cwd(), "nfs4", "rw"))
    return path


def harm_on_share(host, option="noexec"):
    rule = RuleDemand(f"mount_option_{option}_remote_filesystems")
    return mount_options.MountOptions(host.context()).harm_of_rule(rule)


@pytest.mark.parametrize(
    ("command", "is_started"),
    [
        ("{job} --all", True),
        ("nice -n 5 ~/bin/job > /dev/null", True),
        ("cd bin && ./job", True),
        ("bash -c '$HOME/bin/job'", True),
        ("/bin/bash -e {job}", False),
        (". bin/job", False),
        ("date >> {job}", False),
        ("bin/gone", False),
    ],
)
def test_a_cron_line_counts_if_the_kernel_must_run_the_file(host, program, command, is_started):
    host.crontab = f"@daily etl {command.format(job=program)}"
    evidence = f"{program} (the cron job at /etc/crontab:1 starts it)"
    said = f"mount {Path.cwd()} with noexec, which stops {evidence}"
    assert harm_on_share(host) == (said if is_started else None)


def test_nosuid_matters_only_to_a_program_that_gains_rights(host, program):
    start = f"{{ path={program} ; argv[]={program} -v ; ignore_errors=no }}"
    host.services = [{"Id": "job.service", "ExecStart": start}]
    assert "job.service starts it" in harm_on_share(host)
    assert harm_on_share(host, "nosuid") is None
    program.chmod(0o4755)
    assert f"takes the rights of {program}" in harm_on_share(host, "nosuid")


@pytest.mark.parametrize(
    ("inner", "is_in_use"),
    [("/srv", True), ("/home/etl", False)],  # a mount of its own keeps its own options
)
def test_a_rule_is_about_its_own_mount_alone(host, program, monkeypatch, inner, is_in_use):
    monkeypatch.setattr(mount_options, "_of_processes", lambda: [("/home/etl/job", "it runs")])
    host.mount(("/", "xfs", "rw"), ("/home", "xfs", "rw"), (inner, "xfs", "rw"))
    use = mount_options.MountOptions(host.context())
    assert bool(use.harm_of_rule(HOME_NOEXEC)) == is_in_use
    assert use.harm_of_rule(RuleDemand("mount_option_var_tmp_noexec")) is None


def test_a_new_line_in_fstab_ends_the_use_before_anything_is_mounted(host, program):
    host.crontab = f"@daily etl {program}"
    watch = UseWatch([mount_options.MountOptions(host.context())])
    host.files["/etc/fstab"] += f"{program.parent} {program.parent} none bind,noexec\n"
    [effect] = watch.ended_uses()
    assert effect.where == f"noexec on {program.parent} at the next boot"


def test_a_temporary_program_counts_once_it_was_opened_or_has_logged(host, program, monkeypatch):
    monkeypatch.setattr(mount_options, "TEMPORARY_FOLDERS", (str(Path.cwd()),))
    assert harm_on_share(host) is None
    assert harm_on_share(host) is None  # our own look at it has left no trace
    os.utime(program, (time.time() + 60, time.time()))
    assert "it was run or read on" in harm_on_share(host)
    program.unlink()
    host.printed = {"journalctl --field": f"/usr/bin/sshd\n{program}\n"}
    assert harm_on_share(host) is None  # that was long ago
    host.printed["journalctl --quiet"] = "a line"
    assert "the journal shows that it ran lately" in harm_on_share(host)


# The rest


@pytest.mark.parametrize(
    ("module", "loaded", "evidence"),
    [
        ("usb_storage", "usb_storage 9 1 - Live 0x0", "a device, a mount or a socket is using"),
        ("usb_storage", "uas 9 1 - Live 0x0\nusb_storage 9 1 uas, Live 0x0", "the busy module uas"),
        ("usb_storage", "uas 9 0 - Live 0x0\nusb_storage 9 1 uas, Live 0x0", None),
        ("sctp", "sctp 9 4 - Live 0x0", None),
        ("cramfs", "", "/etc/fstab needs for /srv/image"),
    ],
)
def test_a_module_is_in_use_only_while_something_holds_it(host, module, loaded, evidence):
    host.files = {"/proc/modules": loaded, "/etc/fstab": "/a.img /srv/image cramfs loop 0 0"}
    use = kernel_modules.KernelModules(host.context())
    harm = use.harm_of_rule(wants("modprobe", f"install {module}", "disabled"))
    assert evidence in harm if evidence else harm is None
    watch = UseWatch([use])
    host.settings["modprobe"] = [Setting(f"install {module}", "disabled")]
    assert ended(watch) == ([f"would {harm}"] if harm else [])


def test_nfs_and_the_automounter_stay_while_they_serve_a_mount(host, monkeypatch):
    monkeypatch.setattr(units, "start_time", lambda _: 1)
    rules = [RuleDemand("package_nfs-utils_removed"), RuleDemand("service_autofs_disabled")]
    host.mount(("/net", "autofs", "rw"))
    assert list(map(network_mounts.NetworkMounts(host.context()).harm_of_rule, rules)) == [None] * 2
    host.mount(("/net", "autofs", "rw"), ("/net/files", "nfs4", "rw"))
    use = network_mounts.NetworkMounts(host.context())
    assert list(map(use.harm_of_rule, rules)) == [
        "remove NFS, by which the host mounts or exports /net/files",
        "stop the automounter, which serves /net",
    ]
    watch = UseWatch([use])
    monkeypatch.setattr(units, "start_time", lambda _: 0)
    assert ended(watch) == ["would stop the automounter, which serves /net"]


def test_a_wireless_device_counts_only_with_a_route(host, monkeypatch):
    monkeypatch.setattr(wireless, "_DEVICES", ".")
    Path("wlan0/wireless").mkdir(parents=True)
    rule = RuleDemand("wireless_disable_interfaces")
    host.route_through("eth0")
    assert wireless.Wireless(host.context()).harm_of_rule(rule) is None
    host.route_through("eth0", "wlan0")
    assert "wlan0" in wireless.Wireless(host.context()).harm_of_rule(rule)


@pytest.mark.parametrize(
    ("mode", "days_ago", "name", "is_in_use"),
    [("0", 1, "app", True), ("1", 1, "app", False), ("0", 99, "app", False), ("0", 1, "ls", False)],
)
def test_selinux_stays_permissive_while_it_would_deny_a_running_service(
    host, monkeypatch, mode, days_ago, name, is_in_use
):
    monkeypatch.setattr(selinux_denials, "_LOG", "audit.log")
    monkeypatch.setattr(processes, "with_our_root", lambda: [7])
    Path("audit.log").write_text(
        f"type=AVC msg=audit({(TODAY - days_ago) * 86400}.1:5): avc:  denied  {{ read }} for  "
        f'pid=3 comm="{name}" name="data" tclass=file permissive=1\n'
    )
    host.files = {
        "/sys/fs/selinux/enforce": mode,
        "/proc/7/comm": "app\n",
        "/proc/7/cgroup": "0::/system.slice/app.service\n",
    }
    harm = selinux_denials.SelinuxDenials(host.context()).harm_of_rule(RuleDemand("selinux_state"))
    assert ("deny app.service" in str(harm)) == is_in_use
