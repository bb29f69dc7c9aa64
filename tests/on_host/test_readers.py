"""Each reader on files as sites write them. The lab tests hold them to the real programs."""

import time
from pathlib import Path

import pytest

from gemma_forge.on_host.daemons.common.reader import Source
from gemma_forge.on_host.daemons.common.readings import Reading
from gemma_forge.on_host.daemons.common.registry import READERS
from gemma_forge.on_host.inspection import in_force
from gemma_forge.protocol.rule_spec import ExpectedSetting

UNIX = "auth sufficient pam_unix.so\n"
LOCK = "auth required pam_faillock.so preauth\n"
WHEEL = "auth required pam_wheel.so use_uid\n"
CHMOD = "-a always,exit -F arch=b64 -S chown,chmod -F auid>=1000 -k perm\n"
WATCH = "-w /etc/sudoers -p wa -k actions\n"
RULES, LOGS = "/etc/audit/rules.d", "/etc/rsyslog.conf"


class Files(Source):
    """Answers as the programs would, for what the files alone decide."""

    def __init__(self, texts, answer=""):
        for path, text in texts.items():
            (file := Path(f"root{path}")).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode(errors="surrogateescape"))
        super().__init__(str(Path("root").resolve()))
        self._answer = answer

    def ask(self, *argv):
        return self._answer

    def options_of(self, unit):
        return []


def reason(program, name, value, texts, answer=""):
    """None if the setting is in force."""
    settings = list(READERS[program].read(Files(texts, answer)))
    rules = {"rule": [ExpectedSetting(program, name, value, name)]}
    found = in_force.judge(rules, {program: Reading(settings, frozenset())}, ())["rule"]
    return None if found.force is in_force.SettingStatus.IN_FORCE else found.reason


@pytest.mark.parametrize(
    ("program", "name", "value", "texts", "named"),
    [
        ("audit", "chmod", "audited", {f"{RULES}/a.rules": CHMOD + "-a never,exit -S chmod"}, None),
        (
            "audit",
            "chmod",
            "audited",
            {f"{RULES}/a.rules": CHMOD + "-A never,exit -S all"},
            "a.rules:2",
        ),
        ("audit", "chmod", "audited", {f"{RULES}/a.rules": CHMOD + "-a task,never"}, "a.rules:2"),
        (
            "audit",
            "chmod",
            "audited",
            {f"{RULES}/a.rules": "-a never,exit -F uid=26\n" + CHMOD},
            None,
        ),
        (
            "audit",
            "/etc/sudoers",
            "audited",
            {f"{RULES}/a.rules": "-a never,exit -F dir=/etc/\n" + WATCH},
            "a.rules:1",
        ),
        ("audit", "/opt/a/b", "audited", {f"{RULES}/a.rules": "-w /opt/a/b"}, "/opt/a is missing"),
        ("audit", "/opt/a/b", "audited", {f"{RULES}/a.rules": "-w /opt/a/b", "/opt/a/c": ""}, None),
        ("audit", "-e", "2", {f"{RULES}/10-a.rules": "-e 2", f"{RULES}/9-b.rules": "-e 1"}, None),
        (
            "modprobe",
            "install atm",
            "disabled",
            {"/etc/modprobe.d/atm.conf": "install atm \\\n /bin/true\r\n"},
            None,
        ),
        (
            "modprobe",
            "install atm",
            "disabled",
            {"/etc/modprobe.d/atm": "install atm /bin/false"},
            "never reads /etc/modprobe.d/atm:1",
        ),
        (
            "modprobe",
            "install atm",
            "disabled",
            {
                "/etc/modprobe.d/atm.conf": "install atm /bin/false",
                "/usr/lib/modprobe.d/z.conf": "softdep atm pre: x",
            },
            "z.conf:1",
        ),
        ("rsyslog", "cron messages", "logged", {LOGS: "cron.* /var/log/cron\n& stop\n*.* ~"}, None),
        (
            "rsyslog",
            "cron messages",
            "logged",
            {LOGS: "*.* -/var/log/x;cron.none\ncron.* /var/log/cron"},
            None,
        ),
        ("rsyslog", "cron messages", "logged", {LOGS: "stop\ncron.* /var/log/cron"}, "conf:1"),
        (
            "rsyslog",
            "cron messages",
            "logged",
            {LOGS: "if $msg contains '(' then {\nstop\n}\ncron.* /var/log/cron"},
            None,
        ),
        (
            "rsyslog",
            "defaultnetstreamdriver",
            "gtls",
            {LOGS: 'global(\n # TLS\n DefaultNetstreamDriver="gtls" # yes\n)'},
            None,
        ),
        (
            "rsyslog",
            "defaultnetstreamdriver",
            "gtls",
            {LOGS: "", "/etc/rsyslog.d/e.conf": "$DefaultNetstreamDriver gtls"},
            "never reads",
        ),
        (
            "rsyslog",
            "actionsendstreamdrivermode",
            "1",
            {LOGS: "$ActionSendStreamDriverMode 1\n*.* @log:514"},
            "over UDP",
        ),
        (
            "rsyslog",
            "imudp",
            None,
            {LOGS: "$IncludeConfig /etc/site/\n", "/etc/site/in": 'module(load="imudp")'},
            "/etc/site/in:1",
        ),
        (
            "chronyd",
            "port",
            "0",
            {"/etc/chrony.conf": "Port 0\n! port 123\ninclude /etc/chrony.conf"},
            None,
        ),
        (
            "chronyd",
            "maxpoll",
            "16",
            {
                "/etc/chrony.conf": "pool a maxpoll 16\nsourcedir /run/d",
                "/run/d/e.sources": "server b maxpoll 18",
            },
            "for b",
        ),
        (
            "PAM",
            "pam_faillock.so in sshd",
            "used",
            {
                "/etc/pam.d/sshd": "auth substack password-auth",
                "/etc/pam.d/password-auth": LOCK + UNIX,
            },
            None,
        ),
        (
            "PAM",
            "pam_faillock.so in sshd",
            "used",
            {"/etc/pam.d/sshd": "account include password-auth", "/etc/pam.d/password-auth": LOCK},
            "missing",
        ),
        (
            "PAM",
            "pam_wheel.so in su",
            "used",
            {
                "/etc/pam.d/su": "auth substack system-auth\n" + WHEEL,
                "/etc/pam.d/system-auth": UNIX,
            },
            None,
        ),
        (
            "PAM",
            "pam_wheel.so in su",
            "used",
            {"/etc/pam.d/su": "auth include system-auth\n" + WHEEL, "/etc/pam.d/system-auth": UNIX},
            "system-auth:1",
        ),
        (
            "pwquality",
            "minlen",
            "15",
            {
                "/etc/security/pwquality.conf": "minlen = 8 # caf\udce9",
                "/etc/security/pwquality.conf.d/a.conf": "minlen=15",
            },
            "conf:1",
        ),
        (
            "faillock",
            "deny",
            "3",
            {
                "/etc/security/faillock.conf": "deny = 3",
                "/etc/pam.d/sshd": "auth [default=die] pam_faillock.so conf=/etc/f",
                "/etc/f": "deny=9",
            },
            "/etc/f:1",
        ),
        (
            "pam_limits",
            "hard core",
            "0",
            {"/etc/security/limits.conf": "* - core 0", "/etc/pam.d/sshd": UNIX},
            "not applied for sshd",
        ),
    ],
)
def test_the_line_that_wins_is_named(program, name, value, texts, named):
    found = reason(program, name, value, texts)
    assert found is None if named is None else named in found


@pytest.mark.parametrize(
    ("text", "told", "named"),
    [
        ("RekeyLimit 1G 1h", "1073741824 3600", None),
        ('rekeylimit="1G" 1h # weekly', "1073741824 3600", None),
        ("RekeyLimit 1G 1h\nMatch all\nRekeyLimit none", "1073741824 3600", "sshd_config:3"),
        ("Match User git\nRekeyLimit 1G 1h", "0 0", "holds only under Match User git"),
    ],
)
def test_sshd_is_believed_and_its_units_are_understood(text, told, named):
    found = reason(
        "sshd", "rekeylimit", "1G 1h", {"/etc/ssh/sshd_config": text}, f"rekeylimit {told}"
    )
    assert found is None if named is None else named in found


def test_a_comment_that_looks_like_systemds_heading_is_no_file():
    main, later = "/etc/systemd/coredump.conf", "/etc/systemd/coredump.conf.d/a.conf"
    texts = {main: f"# {later}\n[Coredump]\nStorage=external\n", later: "Storage=none\n"}
    shown = "\n".join(f"# {path}\n{text}" for path, text in texts.items())
    assert reason("systemd-coredump", "Storage", "none", texts, shown) == (
        f"systemd-coredump has Storage: external, from {main}:3, "
        f"and systemd-coredump never reads {later}:1"
    )


def test_a_folder_is_listed_again_only_when_it_has_changed(monkeypatch):
    source = Files({"/etc/x.d/a.conf": ""})
    time.sleep(0.2)  # until its timestamp can be trusted
    assert source.glob("/etc/x.d/*") == ["/etc/x.d/a.conf"]
    with monkeypatch.context() as unlisted:
        unlisted.delattr("glob.glob")
        assert source.is_current
    Files({"/etc/x.d/b.conf": ""})
    assert not source.is_current
    time.sleep(0.2)
    assert source.glob("/etc/x.d/*") == ["/etc/x.d/a.conf", "/etc/x.d/b.conf"]


def test_an_answer_is_reused_until_a_file_appears_where_the_reader_looked():
    source = Files({"/etc/modprobe.d/a.conf": "blacklist a"})
    list(READERS["modprobe"].read(source))
    assert source.is_current
    Files({"/run/modprobe.d/b.conf": ""})
    assert not source.is_current
