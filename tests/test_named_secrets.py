import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemma_forge import named_secrets, text

NAMES = [
    *("SECRET_KEY", "AWS_SECRET_ACCESS_KEY", "SECRET_KEY_BASE", "DB_PASSWORD_PROD", "API_TOKEN_2"),
    *("APP_KEY", "STRIPE_KEY_LIVE", "PRIVATE_KEY", "MYSQL_PWD", "SMTP_PASS", "PGPASSWORD"),
    *("secretKey", "SecretAccessKey", "client-secret", "spring.datasource.password", "apikey"),
    *("PresharedKey", "AUTH_SALT", "DB_CREDENTIALS", "JWTSECRET"),
]
# What stands between « and » is hidden.
SPELLINGS = [
    "NAME=«/wJalr+XUt=»\nPORT=80",
    "export NAME=«abc»\r\nPORT=80",
    "declare -x NAME=«'two words'»; ls",
    'NAME = «"say \\"two\\" words"»',
    "NAME = «two words»",
    "NAME=«1234»",
    "#NAME=«abc»",
    "NAME=«abc\\»\n«def»\nPORT=80",
    'NAME=«"one»\n«two"»\nPORT=80',
    "Environment=NAME=«abc» PORT=80",
    'Environment="PORT=80" "NAME=«two words»" "HOST=a"',
    "/etc/app.conf:3:NAME=«abc»",
    "+ NAME=«abc»",
    "curl https://a/?NAME=«abc»",
    "  NAME: «two words»\n  port: 80",
    "  - NAME=«abc»",
    "a:\n  NAME: «|»\n    «one»\n\n    «two»\n  port: 80",
    "NAME:\n«- one»\n«- two»\nport: 80",
    "- name: NAME\n  value: «two words»\n- name: PORT",
    '{"NAME":«"abc"», "port": 80}',
    '{"NAME": «["a", "b"]», "port": 80}',
    '{\\"NAME\\": «\\"abc\\"»',
    '{"name": "NAME", "value": «"abc"»}',
    "NAME: str = «b'abc'»",
    'NAME = «"""one»\n«two"""»\nPORT = 80',
    'os.environ["NAME"] = «"abc"»',
    "'NAME' => «'abc'»,",
    "define('NAME', «'abc'»);",
    "NAME := «abc»",
    "SetEnv NAME «abc»",
    "fastcgi_param NAME «'a b'»;",
    "app --NAME «abc» --port 80",
    "<NAME>«two words»</NAME>",
    '<add key="NAME" value=«"abc"»/>',
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_value_is_hidden_under_each_name(spelling):
    for name in NAMES:
        pieces = spelling.replace("NAME", name).replace("»", "«").split("«")
        hidden = "[secret]".join(pieces[::2])
        assert (text.redact("".join(pieces)), text.redact(hidden)) == (hidden, hidden)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("SECRET_KEY abc\nPORT 80", "SECRET_KEY [secret]\nPORT 80"),
        ("KEY=hunter2", "KEY=[secret]"),
        ("key: 9f86d081884c7d659a2feaa0c55ad015", "key: [secret]"),
        ("auth:\n  pass: abc\n  passwd: def", "auth:\n  pass: [secret]\n  passwd: [secret]"),
        ("URL=redis://:abc@db", "URL=redis://[secret]@db"),
        ('-H "Authorization: Bearer abc" x', '-H "Authorization: Bearer [secret]" x'),
    ],
)
def test_other_secrets_are_hidden(shown, expected):
    assert text.redact(shown) == expected


SETTINGS = """\
PASS_MAX_DAYS\t60
PASS_MIN_LEN=15
PASS_WARN_AGE 7
PasswordAuthentication no
ssh -o PasswordAuthentication=no -o PermitEmptyPasswords=no -o StrictHostKeyChecking=ask
password sufficient pam_unix.so sha512 shadow use_authtok rounds=100000
password requisite pam_pwquality.so try_first_pass retry=3 authtok_type=
/etc/pam.d/password-auth:password required pam_deny.so
grep: /etc/passwd: Permission denied
passwd: Authentication token manipulation error
HostKey /etc/ssh/ssh_host_ecdsa_key
HostKeyAlgorithms=ecdsa-sha2-nistp256
RekeyLimit 1G 1h
-a always,exit -F arch=b64 -S chmod -F key=perm_mod
-a always,exit -F path=/usr/bin/passwd -F key=privileged-passwd
type=SYSCALL comm="passwd" key="10.2.1-identity"
KEY="perm_mod"
gpgkey=file:///etc/pki/rpm-gpg/RPM-GPG-KEY-Rocky-9
key_exchange = ECDHE RSA
min_rsa_size = 2048
kernel.keys.maxkeys = 2000
HandlePowerKey=poweroff
cache_credentials = true
offline_credentials_expiration = 1
ssl_key_file = 'server.key'
ssl_key = /etc/pki/tls/private/site.key
password_encryption = scram-sha-256
DB_PASSWORD_FILE=db.txt
var_password_pam_remember_control_flag=requisite
admin : TTY=pts/0 ; PWD=/home/admin ; USER=root
%wheel ALL=(ALL) NOPASSWD: ALL
Defaults passwd_tries=3
pass:accounts_tmout
systemd-ask-password-wall.service: Deactivated successfully.
admin:[secret]:20814:0:99999:7:::"""


@pytest.mark.parametrize("setting", [*SETTINGS.split("\n"), "SECRET_KEY=\nPORT=80"])
def test_a_setting_stays_readable(setting):
    assert text.redact(setting) == setting


def test_prose_keeps_what_follows_a_rule_id():
    said = "grub2_password: it printed SECRET_KEY={} and failed"
    assert named_secrets.hide_in_prose(said.format("abc")) == said.format("[secret]")


@given(st.lists(st.sampled_from([*"=:\"'\\\n |[]()<>-", "SECRET_KEY", "abc", "</"])).map("".join))
def test_no_line_is_added_or_lost(words):
    assert named_secrets.hide(words).count("\n") == words.count("\n")


@pytest.mark.parametrize(
    "piece", ["a", " ", "A_", "--", "key=", "key=a ", 'token="', "token=[ ", "<token>", "name: a\n"]
)
@pytest.mark.timeout(50)  # a pattern that backtracks would hang here
def test_a_secret_after_a_flood_is_hidden(piece):
    flood = piece * (1_000_000 // len(piece))
    assert "hunter2" not in text.redact(f"{flood}\nSECRET_KEY=hunter2\n")
