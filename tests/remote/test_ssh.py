"""Logins through jump hosts, with SSH servers in this process."""

import asyncio
import contextlib
from pathlib import Path

import asyncssh
import pytest

from gemma_forge.errors import ForgeError
from gemma_forge.remote.ssh import Account
from gemma_forge.settings import load_settings

NAMES = ("outer", "inner", "web")


def new_key(path=None):
    key = asyncssh.generate_private_key("ecdsa-sha2-nistp256")
    if path:
        key.write_private_key(path)
    return key


class Sshd:
    def __init__(self, accepted):
        self.accepted, self.host_key, self.forwards = accepted, new_key(), True
        self.users, self.forwarded, self.open = [], [], 0

    async def listen(self):
        sshd = self

        class Session(asyncssh.SSHServer):
            def connection_made(self, connection):
                self.connection = connection
                sshd.open += 1

            def connection_lost(self, _):
                sshd.open -= 1

            def begin_auth(self, username):
                self.connection.send_auth_banner("Accès réservé".encode("latin-1"))
                return True

            def public_key_auth_supported(self):
                return True

            def validate_public_key(self, username, key):
                sshd.users.append(username)
                return key == sshd.accepted.convert_to_public()

            def connection_requested(self, host, port, *_):
                sshd.forwarded.append(port)
                return sshd.forwards

        self.server = await asyncssh.listen(
            "127.0.0.1", 0, server_factory=Session, server_host_keys=[self.host_key]
        )
        self.port = self.server.get_port()
        self.known = f"[127.0.0.1]:{self.port} {self.host_key.export_public_key().decode()}"
        return self


@pytest.fixture
async def hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    Path(".ssh").mkdir()
    key = new_key("key")
    hosts = {name: await Sshd(key).listen() for name in NAMES}
    Path("known").write_text("".join(host.known for host in hosts.values()))
    configure(hosts, "Host web\nProxyJump outer,inner")
    yield hosts
    for host in hosts.values():
        host.server.close()


def configure(hosts, first):
    each = (f"Host {n}\nHostName 127.0.0.1\nPort {h.port}\nUser {n}\n" for n, h in hosts.items())
    Path(".ssh/config").write_text(f"{first}\n{''.join(each)}")


def account():
    return Account(load_settings(target="web", ssh_key="key", known_hosts="known"))


async def log_in():
    async with await account().log_in() as connection:
        return connection.get_extra_info("username")


async def failure():
    with pytest.raises(ForgeError) as raised:
        await log_in()
    return str(raised.value)


async def still_open(hosts):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(5):
            while any(host.open for host in hosts.values()):
                await asyncio.sleep(0.01)
    return [name for name, host in hosts.items() if host.open]


@pytest.mark.parametrize(
    "config",
    [
        "Host web\nProxyJump outer,inner",
        "Host web\nProxyJump inner\nHost inner\nProxyJump outer",
        "Host web\nProxyJump ssh://outer@127.0.0.1:{port},inner",
        "Match final originalhost web\nProxyJump outer,inner",
    ],
)
async def test_the_key_and_the_known_hosts_reach_every_jump_host(hosts, config):
    configure(hosts, config.format(port=hosts["outer"].port))
    assert await log_in() == "web"
    assert [host.forwarded for host in hosts.values()] == [
        [hosts["inner"].port],
        [hosts["web"].port],
        [],
    ]
    assert [set(host.users) for host in hosts.values()] == [{name} for name in NAMES]
    assert await still_open(hosts) == []


@pytest.mark.parametrize(("path", "line"), [(".ssh/id_ecdsa", ""), ("own", "IdentityFile ~/own")])
async def test_a_jump_host_may_have_its_own_key_and_known_hosts(hosts, path, line):
    hosts["outer"].accepted = new_key(path)
    Path("known").write_text(hosts["inner"].known + hosts["web"].known)
    Path("theirs").write_text(hosts["outer"].known)
    configure(
        hosts, f"Host web\nProxyJump outer,inner\nHost outer\nUserKnownHostsFile ~/theirs\n{line}"
    )
    assert await log_in() == "web"


def called(name):
    return name if name == "web" else f"{name} (the jump host to web)"


@pytest.mark.parametrize("name", NAMES)
async def test_an_unknown_host_key_is_refused_whatever_ssh_config_says(hosts, name):
    Path("known").write_text(Path("known").read_text().replace(hosts[name].known, ""))
    configure(hosts, "UserKnownHostsFile none\nHost web\nProxyJump outer,inner")
    assert (await failure()).startswith(f"The host key of {called(name)} is unknown")
    assert (hosts[name].users, await still_open(hosts)) == ([], [])


@pytest.mark.parametrize("name", NAMES)
async def test_the_host_that_refuses_the_key_is_named(hosts, name):
    hosts[name].accepted = new_key()
    assert (await failure()).startswith(f"{called(name)} refused the login.")


@pytest.mark.parametrize("name", NAMES)
async def test_the_host_that_is_down_is_named(hosts, name):
    hosts[name].server.close()
    assert (await failure()).startswith(f"{called(name)} cannot be reached")


async def test_a_jump_host_that_does_not_forward_gets_its_cure(hosts):
    hosts["inner"].forwards = False
    assert "AllowTcpForwarding" in await failure()


async def test_a_jump_host_behind_itself_gets_its_cure(hosts):
    configure(hosts, "ProxyJump outer")
    assert "give outer `ProxyJump none`" in await failure()


async def test_only_the_target_must_suit_fips(hosts):
    hosts["outer"].accepted = asyncssh.generate_private_key("ssh-ed25519")
    hosts["outer"].accepted.write_private_key(".ssh/id_ed25519")
    assert await account().trouble_under_fips() is None
