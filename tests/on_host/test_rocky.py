"""What Rocky Linux 9's programs print and write, where that differs from the lab's.

The texts are written for these tests, in the form that each program's source gives them.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from gemma_forge.on_host.boot import entries, guard, menu
from gemma_forge.on_host.checkpoint import watchdog
from gemma_forge.on_host.daemons import shell, sudo
from gemma_forge.on_host.daemons.common.reader import NoAnswerError, Source
from gemma_forge.on_host.probes import next_login
from gemma_forge.on_host.probes import selinux as selinux_probe
from gemma_forge.on_host.system import accounts, current_boot, files, selinux, units
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.protocol.fix import as_run

# As cvtsudoers 1.9.5 prints `%wheel ALL=(ALL) CWD=/srv ROLE=sysadm_r TYPE=sysadm_t NOPASSWD: ALL`,
# with one more command, and with the empty list of an alias that names only itself.
OLD_POLICY = r"""{
    "User_Specs": [
        {
            "User_List": [
                { "usergroup": "wheel" }
            ],
            "Host_List": [
            ]
            "Cmnd_Specs": [
                {
                    "Options": [
                        "runcwd": "/srv",
                        { "authenticate": false }
                    ],
                    "SELinux_Spec": [
                        "role": "sysadm_r",
                        "type": "sysadm_t"
                    ],
                    "Commands": [
                        { "command": "ALL" },
                        { "command": "/bin/echo [ \"a\": \"b\" \\" }
                    ]
                }
            ]
        }
    ]
}"""
# Like EL9's /etc/bashrc and lang.sh, this acts on what its commands print.
BASHRC = """\
[ `umask` -eq 0 ] && umask 077
eval $(echo 'SITE_LANG=C' | sed 's/^/export /')
if [ -n "$(true 2>&1 1>/dev/null)" ]; then TMOUT=1; fi
"""
UNITS = """\
crond.service loaded active running       Command Scheduler
man-db-cache-update.service loaded activating start start man-db-cache-update.service
run-r3f0a.service loaded active running       /usr/bin/systemctl start man-db-cache-update
run-r77b1.service loaded active running       /usr/bin/systemctl start billing.service
"""
KERNEL = "vmlinuz-5.14.0-503.el9.x86_64"


class Printing(Source):
    def __init__(self, printed):
        super().__init__(str(Path.cwd()))
        self._printed = printed

    def ask(self, *argv):
        return self._printed


def test_the_policy_of_an_old_sudo_is_read_although_it_is_no_valid_json():
    [spec] = sudo.read_policy(Printing(OLD_POLICY))["User_Specs"][0]["Cmnd_Specs"]
    assert spec == {
        "Options": [{"runcwd": "/srv"}, {"authenticate": False}],
        "SELinux_Spec": [{"role": "sysadm_r"}, {"type": "sysadm_t"}],
        "Commands": [{"command": "ALL"}, {"command": '/bin/echo [ "a": "b" \\'}],
    }
    found = {setting.key for setting in sudo.Sudo().read(Printing(OLD_POLICY))}
    assert ("nopasswd", "for %wheel to run ALL as root") in found


def test_a_policy_that_cannot_be_parsed_is_no_answer():
    with pytest.raises(NoAnswerError):
        sudo.read_policy(Printing(OLD_POLICY[:-20]))


def test_the_role_in_an_old_sudos_policy_is_checked(monkeypatch):
    Path("etc").mkdir()
    Path("etc/passwd").write_text("ann:x:1000:10::/home/ann:/bin/bash\n")
    Path("etc/group").write_text("wheel:x:10:\n")
    monkeypatch.setattr(selinux_probe, "Source", lambda: Printing(OLD_POLICY))
    monkeypatch.setattr(selinux_probe, "_CONTEXT", ".")  # a folder, so every context is refused
    monkeypatch.setattr(selinux, "users", lambda: {"__default__": "unconfined_u"})
    assert list(selinux_probe.sudo_faults()) == [
        "sudo would fail for ann: unconfined_u lacks the role sysadm_r"
    ]


class AsAnyAccount(Source):
    """Starts the shell as `nobody` only where the tests run as root, who alone may do that."""

    def ask(self, *argv):
        return super().ask(*argv[argv.index("--no-new-privs") + 1 if os.geteuid() else 0 :])


def test_tracing_a_shell_does_not_change_what_its_commands_print(monkeypatch, tmp_path):
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as bashrc:
        print(BASHRC, file=bashrc, flush=True)
        os.chmod(bashrc.name, 0o644)
        monkeypatch.setattr(shell, "_BASHRC", bashrc.name)
        settings = list(shell.Shell(is_login=False).read(AsAnyAccount(str(tmp_path))))
    found = {setting.name: setting.value for setting in settings}
    assert found == {"umask": "022", "TMOUT": "unset", "SITE_LANG": "exported"}


def test_the_job_for_manual_pages_and_the_unit_that_waits_for_it_are_not_watched():
    assert list(units.parse_list(UNITS, {})) == ["crond.service", "run-r77b1.service"]


@pytest.mark.parametrize(
    "script", ["systemctl restart a.service b", "# service auditd restart", "x --add-service ssh"]
)
def test_a_script_that_does_not_call_service_runs_as_it_is(script):
    assert as_run(script) == script.encode()


@pytest.mark.parametrize(
    ("installed", "printed"),
    [("systemctl", "systemctl restart app.service"), ("service", "service app restart")],
)
def test_service_falls_back_on_systemctl_only_where_it_is_missing(tmp_path, installed, printed):
    Path(installed).write_text(f'#!/bin/sh\necho {installed} "$@"\n')
    Path(installed).chmod(0o755)
    Path("fix.sh").write_bytes(as_run("# A comment\nservice app restart\necho line $LINENO\n"))
    said = subprocess.check_output(["/bin/bash", "fix.sh"], env={"PATH": tmp_path}, text=True)
    assert said.splitlines() == [printed, "line 3"]


@pytest.fixture
def host_files(monkeypatch):
    """The files of a host that has booted with SELINUX=disabled, for a test to change."""
    texts = {
        "/proc/filesystems": "nodev\tsysfs\nnodev\tselinuxfs\n\txfs\n",
        "/proc/cmdline": "BOOT_IMAGE=(hd0,gpt3)/vmlinuz ro\n",
        "/etc/selinux/config": "SELINUX=enforcing\nSELINUXTYPE=absent\n",
    }
    monkeypatch.setattr(files, "text_of", lambda path: texts.get(path, ""))
    return texts


@pytest.mark.parametrize(
    ("changed", "arguments", "freezes"),
    [
        ({}, [], True),
        ({}, ["selinux=0"], False),
        ({}, ["enforcing=0"], False),
        ({"/etc/selinux/config": "SELINUX=permissive\nSELINUXTYPE=absent"}, [], False),
        ({"/etc/selinux/config": "SELINUX=permissive\nSELINUXTYPE=absent"}, ["enforcing=1"], True),
        ({"/proc/filesystems": "", "/proc/cmdline": "ro selinux=0"}, [], True),
        ({"/proc/filesystems": ""}, [], False),
        ({"/run/systemd/container": "systemd-nspawn\n"}, [], False),
    ],
)
def test_enforcing_a_missing_policy_is_a_fault_also_while_selinux_is_disabled(
    monkeypatch, host_files, changed, arguments, freezes
):
    host_files.update(changed)
    monkeypatch.setattr(entries, "next_options", lambda: arguments)
    fault = "SELinux would enforce the policy absent, which is not installed"
    assert list(selinux_probe.boot_faults()) == ([fault] if freezes else [])


def test_the_flag_for_a_relabel_counts_only_if_selinux_will_be_on(monkeypatch, host_files):
    monkeypatch.setattr(selinux, "_RELABEL_FLAG", ".autorelabel")
    assert not selinux.is_relabel_due([])
    Path(".autorelabel").touch()
    assert selinux.is_relabel_due([])
    host_files["/etc/selinux/config"] = "SELINUX=disabled\n"
    assert not selinux.is_relabel_due([])


@pytest.mark.parametrize(("config", "unasked"), [("", 0), ("AUTORELABEL=0", 2)])
def test_the_watchdog_waits_for_a_relabel_but_not_for_a_person(
    monkeypatch, host_files, config, unasked
):
    states = ["activating", "activating", "active"]
    host_files["/etc/selinux/config"] = config
    monkeypatch.setattr(current_boot, "wait_for_boot", lambda: None)
    monkeypatch.setattr(current_boot, "run", lambda *_: CommandOutput(3, f"{states.pop(0)}\n", ""))
    monkeypatch.setattr(watchdog, "_RELABEL_LOOK_SECONDS", 0)
    watchdog.wait_for_silence(lambda: 0)
    assert len(states) == unasked


@pytest.mark.parametrize(
    ("options", "is_partition", "has_checksum", "fault"),
    [
        ("fips=1 boot=UUID=ab-12", True, True, ""),
        ("fips=1", False, True, ""),
        ("fips=1 fips=0", True, False, ""),
        ("fips=1", True, True, "no `boot=` names"),
        ("fips boot=UUID=ab-12", True, True, "`fips=` has no value"),
        ("fips=1 boot=/dev/absent", True, True, "`boot=` names no device"),
        ("fips=1 boot=UUID=ab-12", True, False, f".{KERNEL}.hmac is missing"),
    ],
)
def test_a_boot_that_would_fail_the_fips_self_test_is_a_fault(
    monkeypatch, options, is_partition, has_checksum, fault
):
    Path("boot/loader/entries").mkdir(parents=True)
    Path("boot/loader/entries/r.conf").write_text(f"linux /{KERNEL}\noptions ro {options}\n")
    Path("boot", KERNEL).touch()
    if has_checksum:
        Path(f"boot/.{KERNEL}.hmac").touch()
    monkeypatch.setattr(os.path, "ismount", lambda _: is_partition)
    found = list(entries.faults("boot", "ab-12"))
    assert [fault in said for said in found] == ([True] if fault else [])


@pytest.mark.parametrize("changed", [KERNEL, f".{KERNEL}.hmac"])
def test_the_guards_copy_of_a_kernel_has_a_checksum_file_that_names_it(monkeypatch, changed):
    Path("boot/guard").mkdir(parents=True)
    Path("boot", KERNEL).write_text("good")
    Path(f"boot/.{KERNEL}.hmac").write_text(f"5f0c  /boot/{KERNEL}\n")
    Path("boot", changed).rename("saved")
    Path("boot", changed).write_text("junk")
    monkeypatch.setattr(menu, "FOLDER", "boot/guard")
    monkeypatch.setattr(os.path, "ismount", lambda _: False)

    copy = guard.good_kernel(f"boot/{KERNEL}", {f"boot/{changed}": "saved"})

    assert (copy, Path(copy).read_text()) == (f"boot/guard/{KERNEL}", "good")
    assert Path(f"boot/guard/.{KERNEL}.hmac").read_text() == f"5f0c  {KERNEL}\n"


@pytest.mark.parametrize(
    ("password", "is_locked"),
    [("!!$6$s$h", True), ("!$6$s$h", True), ("$6$s$h", False), ("!!", False), ("!*", False)],
)
def test_a_hash_is_locked_by_one_mark_or_by_two(password, is_locked):
    [entry] = accounts.parse_shadow(f"etl:{password}:20000:0::7:::").values()
    assert list(next_login._ageing(entry)) == (["the password of etl is locked"] * is_locked)
