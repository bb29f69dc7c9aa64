"""Log in to the target and become root there. Each failure is explained, with its cure."""

import asyncio
import contextlib
import secrets
import shlex
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import asyncssh

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.settings import Address, Settings

CONNECT_SECONDS = 10
SUDO_SECONDS = 20
READY = "forge-helper-ready"
# Prints READY on a line of its own: a banner or a shell's profile may end without a newline.
SAY_READY = ("printf", r"\n%s\n", READY)
MOST_JUMPS = 10
_KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")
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


def _named_in(address: Address) -> dict[str, Any]:
    """Return asyncssh's options for the user and the port, if the address has them."""
    named = {"username": address.user, "port": address.port}
    return {option: value for option, value in named.items() if value}


def _configured(
    address: Address, client_keys: object = None
) -> asyncssh.SSHClientConnectionOptions:
    """Read what ~/.ssh/config says of a host. Its keys are loaded only with `client_keys=()`."""
    options = asyncssh.SSHClientConnectionOptions(
        host=address.host, config=(), client_keys=client_keys, **_named_in(address)
    )
    if options.config.has_match_final():
        options.update(reload=True, final=True)
    return options


def _jumps_to(address: Address) -> list[tuple[str, Address]]:
    """List the jump hosts on the way to an address, nearest first, each with its name.

    As in ssh, the first may have a ProxyJump of its own.
    """
    jumps: list[tuple[str, Address]] = []
    while listed := _configured(address).config.get("ProxyJump"):
        cure = "Correct it in ~/.ssh/config."
        try:
            names = [name.removeprefix("ssh://") for name in str(listed).split(",")]
            jumps[:0] = [(name, Address.parse(name)) for name in names]
        except ValueError as error:
            raise UsageError(f"ProxyJump {listed} is wrong: {error}.", cure) from error
        if len(jumps) > MOST_JUMPS:
            cure = f"In ~/.ssh/config, give {jumps[0][0]} `ProxyJump none` before that line."
            raise UsageError(f"ProxyJump {listed} leads in a circle.", cure)
        address = jumps[0][1]
    return jumps


async def _open(address: Address, tunnel: Connection | None, options: dict[str, Any]) -> Connection:
    connection = await asyncssh.connect(address.host, tunnel=tunnel or (), **options)
    connection.set_tunnel(tunnel)  # so that closing it closes the whole chain
    return connection


class Account:
    """The automation account on the target: how to log in as it, and how to become root.

    Three wrong passwords lock the account, so a password that was refused is not sent again.
    """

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
        self._prompt = f"forge-prompt-%-{secrets.token_hex(8)}"
        # sudo prints %% as %, so a shell that traces this command does not print the prompt.
        self._sudo = ["sudo", "-k", "-S", "-p", f"{self._prompt.replace('%', '%%')}\n"]

    def redact(self, output: str) -> str:
        """Remove the sudo password, and whatever looks like a secret, from the host's output."""
        return text.redact(output, [self._password])

    def host_was_restored(self) -> None:
        """Allow a new try of a password that used to work, since a fix may have broken sudo."""
        if self.password_has_worked:
            self._password_refused = False

    async def log_in(self) -> Connection:
        with self._explaining(self.name):
            return await self._connect()

    async def trouble_under_fips(self) -> str | None:
        """Log in with only the FIPS policy's algorithms, and say why that fails, if it does."""
        try:
            (await self._connect(**_FIPS)).close()
        except asyncssh.PermissionDenied:
            return "refuses this SSH key, as it does Ed25519; give the account an ECDSA or RSA key"
        except (OSError, asyncssh.Error):  # asyncssh asks only for host keys of the known types
            return "needs an ECDSA or RSA host key; put the host's into known_hosts"
        return None

    async def _connect(self, **algorithms: Any) -> Connection:
        """Connect through each jump host in turn. asyncssh would do so without our options."""
        tunnel = None
        with contextlib.ExitStack() as on_failure:
            for name, address in _jumps_to(self._address):
                with self._explaining(f"{name} (the jump host to {self.name})", is_jump=True):
                    tunnel = await _open(address, tunnel, self._options(address, is_jump=True))
                on_failure.callback(tunnel.close)
            options = self._options(self._address) | algorithms
            connection = await _open(self._address, tunnel, options)
            on_failure.pop_all()
        return connection

    @contextlib.contextmanager
    def _explaining(self, name: str, *, is_jump: bool = False) -> Iterator[None]:
        """Turn a failure to connect into an error with its cause and cure."""
        try:
            yield
        except asyncssh.HostKeyNotVerifiable as error:
            raise ForgeError(
                f"The host key of {name} is unknown, or has changed.",
                "Check its fingerprint with the host's owner, then add it to "
                f"{self._known_hosts or '~/.ssh/known_hosts'}, for example by logging in with ssh.",
            ) from error
        except asyncssh.PermissionDenied as error:
            raise ForgeError(
                f"{name} refused the login.",
                "Check its User in ~/.ssh/config, and give it an IdentityFile there unless it "
                "accepts FORGE_SSH_KEY."
                if is_jump
                else "Check the user name, and set FORGE_SSH_KEY to a key that this account "
                "accepts.",
            ) from error
        except asyncssh.ChannelOpenError as error:
            raise ForgeError(
                f"{name} cannot be reached from the jump host before it: {error.reason}.",
                "Check its address, that its sshd is running, and that the jump host's sshd has "
                "AllowTcpForwarding.",
            ) from error
        except (OSError, asyncssh.Error) as error:
            raise ForgeError(
                f"{name} cannot be reached over SSH: {str(error) or 'no answer'}.",
                f"Check {'ProxyJump in ~/.ssh/config' if is_jump else 'FORGE_TARGET'}, the "
                "network, and that sshd is running.",
            ) from error
        except ValueError as error:
            raise UsageError(
                f"An SSH key, known_hosts or ssh_config file cannot be used for {name}: {error}.",
                "Check FORGE_SSH_KEY and FORGE_KNOWN_HOSTS. A key with a passphrase belongs in "
                "ssh-agent, with FORGE_SSH_KEY unset.",
            ) from error

    def _options(self, address: Address, *, is_jump: bool = False) -> dict[str, Any]:
        """Return asyncssh's options for one host.

        A jump host gets our key and known hosts as well as those that ssh would use.
        """
        options = _named_in(address)
        if self._key:
            usual = _configured(address, client_keys=()).client_keys if is_jump else ()
            options["client_keys"] = [str(self._key), *(usual or ())]
        files = [self._known_hosts] if self._known_hosts else []
        if is_jump or not files:
            named: Any = _configured(address).config.get("UserKnownHostsFile") or ()
            files += [Path(name).expanduser() for name in (*named, *_KNOWN_HOSTS)]
        lines = [file.read_text("utf-8-sig") for file in files if file.is_file()]
        return options | {
            # Always a list of keys, even an empty one: ssh_config must not turn the check off.
            "known_hosts": asyncssh.import_known_hosts("\n".join(lines)),
            "connect_timeout": CONNECT_SECONDS,
            "keepalive_interval": 10,
            "keepalive_count_max": 3,
            "agent_forwarding": False,
            "request_pty": False,
            "password_auth": False,
            "kbdint_auth": False,
            "utf8_decode_errors": "replace",  # sshd's banner may be in any encoding
        }

    async def start_as_root(self, connection: Connection, argv: Sequence[str]) -> Process:
        """Start `argv`, which must print `READY` as `SAY_READY` does."""
        self.is_root = connection.get_extra_info("username") == "root"
        words = argv if self.is_root else [*self._sudo, "--", *argv]
        return await self._start(connection, f"exec {shlex.join(words)}", f"run {argv[0]} as root")

    async def try_password(self, connection: Connection) -> None:
        """Check that sudo accepts the password.

        `sudo -v` asks for it in spite of NOPASSWD, if the account also has a line without that.
        """
        if self._password and not self.is_root:
            command = f"{shlex.join(self._sudo)} -v && {shlex.join(SAY_READY)}"
            await self._start(connection, command, "let sudo authenticate")

    async def offer_password(self, is_accepted: Callable[[str], Awaitable[bool]]) -> None:
        """Check the password with `is_accepted`, once, and only if sudo has never asked for it."""
        if not self._password or self.is_root or self.password_has_worked or self._password_refused:
            return
        self.password_has_worked = await is_accepted(self._password)
        self._password_refused = not self.password_has_worked
        if self._password_refused:
            raise ForgeError(
                f"sudo on {self.name} asks for no password, and PAM there refuses the one that was "
                "given. It was tried once.",
                "Correct FORGE_SUDO_PASSWORD_FILE before the next run.",
            )

    async def _start(self, connection: Connection, command: str, purpose: str) -> Process:
        """Run a command and wait until it prints `READY`. Give sudo the password if it asks."""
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
        """Answer sudo's prompt, or raise if there is no password or it was refused before."""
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
