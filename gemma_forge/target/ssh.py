"""Log in to the target and get root there, with a cure for each way that can fail."""

import asyncio
import contextlib
import secrets
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import asyncssh

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.settings import Address, Settings

CONNECT_SECONDS = 10
SUDO_SECONDS = 20
READY = "forge-helper-ready"
# What sshd still accepts under RHEL 9's FIPS and FIPS:STIG crypto policies.
_FIPS_KEYS = "ecdsa-sha2-nistp*,rsa-sha2-*"
_FIPS: dict[str, Any] = {
    "kex_algs": "ecdh-sha2-nistp*,diffie-hellman-group14-sha256,diffie-hellman-group1?-sha512",
    "encryption_algs": "aes???-gcm@openssh.com,aes???-ctr",
    "mac_algs": "hmac-sha2-256*,hmac-sha2-512*",
    "server_host_key_algs": _FIPS_KEYS,
    "signature_algs": _FIPS_KEYS,
}

Connection = asyncssh.SSHClientConnection
Process = asyncssh.SSHClientProcess[bytes]


class Account:
    """The automation account on the target."""

    def __init__(self, settings: Settings) -> None:
        assert settings.target
        self.name = settings.target
        self._address = Address.parse(settings.target)
        self._key = settings.ssh_key
        self._known_hosts = settings.known_hosts
        self._password = settings.sudo_password()
        self._password_refused = False
        self.password_has_worked = False
        self.is_root = False
        self._prompt = f"forge-prompt-{secrets.token_hex(8)}"
        self._sudo = ["sudo", "-k", "-S", "-p", f"{self._prompt}\n"]

    def redact(self, output: str) -> str:
        return text.redact(output, [self._password])

    def host_was_restored(self) -> None:
        """A password that used to work deserves a new try once the suspect change is gone."""
        if self.password_has_worked:
            self._password_refused = False

    async def log_in(self) -> Connection:
        try:
            return await asyncssh.connect(self._address.host, **self._options())
        except asyncssh.HostKeyNotVerifiable as error:
            raise ForgeError(
                f"The host key of {self.name} is unknown, or has changed.",
                "Check its fingerprint with the host's owner, then add it to "
                f"{self._known_hosts or '~/.ssh/known_hosts'}, for example by logging in with ssh.",
            ) from error
        except asyncssh.PermissionDenied as error:
            raise ForgeError(
                f"{self.name} refused the login.",
                "Check the user name, and set FORGE_SSH_KEY to a key that this account accepts.",
            ) from error
        except (OSError, asyncssh.Error) as error:
            raise ForgeError(
                f"{self.name} cannot be reached over SSH: {str(error) or 'no answer'}.",
                "Check FORGE_TARGET, the network, and that sshd is running.",
            ) from error
        except ValueError as error:
            raise UsageError(
                f"An SSH key, known_hosts or ssh_config file cannot be used: {error}.",
                "Check FORGE_SSH_KEY and FORGE_KNOWN_HOSTS. A key with a passphrase belongs in "
                "ssh-agent, with FORGE_SSH_KEY unset.",
            ) from error

    async def trouble_under_fips(self) -> str | None:
        """Logs in once more, with only what that policy allows."""
        options = self._options() | _FIPS
        try:
            (await asyncssh.connect(self._address.host, **options)).close()
        except asyncssh.PermissionDenied:
            return "refuses this SSH key, as it does Ed25519; give the account an ECDSA or RSA key"
        except (OSError, asyncssh.Error):  # asyncssh asks only for host keys of the known types
            return "needs an ECDSA or RSA host key; put the host's into known_hosts"
        return None

    def _options(self) -> dict[str, Any]:
        chosen = {
            "username": self._address.user,
            "port": self._address.port,
            "client_keys": [str(self._key)] if self._key else None,
        }
        options: dict[str, Any] = {name: value for name, value in chosen.items() if value}
        return options | {
            "known_hosts": self._known_hosts_files(options),
            "connect_timeout": CONNECT_SECONDS,
            "keepalive_interval": 10,
            "keepalive_count_max": 3,
            "agent_forwarding": False,
            "request_pty": False,
            "password_auth": False,
            "kbdint_auth": False,
        }

    def _known_hosts_files(self, options: dict[str, Any]) -> asyncssh.SSHKnownHosts:
        """Always a list of keys, even an empty one: ssh_config must not turn the check off."""
        files = [self._known_hosts]
        if not self._known_hosts:
            config = asyncssh.SSHClientConnectionOptions(host=self._address.host, **options).config
            named: Any = config.get("UserKnownHostsFile") or ["~/.ssh/known_hosts"]
            files = [Path(name).expanduser() for name in (*named, "/etc/ssh/ssh_known_hosts")]
        lines = [file.read_text("utf-8-sig") for file in files if file and file.is_file()]
        return asyncssh.import_known_hosts("\n".join(lines))

    async def start_as_root(self, connection: Connection, argv: Sequence[str]) -> Process:
        """Start `argv`, which must print `READY`."""
        self.is_root = connection.get_extra_info("username") == "root"
        words = argv if self.is_root else [*self._sudo, "--", *argv]
        return await self._start(connection, f"exec {shlex.join(words)}", f"run {argv[0]} as root")

    async def try_password(self, connection: Connection) -> None:
        """`sudo -v` asks for it in spite of NOPASSWD, if the account has a line without that."""
        if self._password and not self.is_root:
            command = f"{shlex.join(self._sudo)} -v && echo {READY}"
            await self._start(connection, command, "let sudo authenticate")

    async def _start(self, connection: Connection, command: str, purpose: str) -> Process:
        """The password goes out once, if sudo asks."""
        said = ""
        try:
            async with asyncio.timeout(SUDO_SECONDS):
                process: Process = await connection.create_process(
                    command, encoding=None, stderr=asyncssh.STDOUT
                )
                asked = False
                while line := (await process.stdout.readline()).decode(errors="replace"):
                    if line.strip() == READY:
                        self.password_has_worked |= asked
                        self._password_refused &= not asked
                        return process
                    if line.rstrip().endswith(self._prompt):
                        await self._answer(process)
                        asked = True
                    else:
                        said = (said + line)[-1000:]
        except (OSError, asyncssh.Error) as error:
            said += str(error) or f"no answer within {SUDO_SECONDS} s"
        raise ForgeError(
            f"{self.name} did not {purpose}: {self.redact(said).strip()}",
            "The account needs sudo for all commands without a terminal, a password that has "
            "not expired, and python3.",
        )

    async def _answer(self, process: Process) -> None:
        if self._password and not self._password_refused:
            self._password_refused = True  # until sudo shows otherwise
            process.stdin.write(f"{self._password}\n".encode())
            return
        # End of input would count as one more wrong password, and three lock the account.
        process.kill()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait_closed(), 3)
        if self._password:
            hint = "" if self._password == self._password.strip() else " It has a space at one end."
            raise ForgeError(
                f"sudo on {self.name} refused the password. It was tried once.{hint}",
                "Correct FORGE_SUDO_PASSWORD_FILE before the next run: three wrong tries lock "
                "the account (see faillock on the host).",
            )
        raise ForgeError(
            f"sudo on {self.name} asks for a password.",
            "Put it in a file, and name that in FORGE_SUDO_PASSWORD_FILE.",
        )
