"""Logins and file transfers over SSH, for each account that has keys.

Nobody here has an account's private key. So the twin makes a key of the same type, and lists it
beside the account's own with the same options. That key exists only in the twin.
"""

from __future__ import annotations

import base64
import binascii
import contextlib
import functools
import glob
import os
import pwd
import re
import stat
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gemma_forge.on_host.system import accounts, commands, files
from gemma_forge.on_host.twin.workloads import common, outputs, ports
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.workloads import WorkloadKind

_KEY_LINE = re.compile(r"(?:(.*?)\s+)?(?:sk-)?(ssh-rsa|ssh-ed25519|ecdsa)\S*\s+(AAAA[\w+/=]+)")
_OPTION = re.compile(r'[\w-]+(?:="(?:\\"|[^"])*")?')
_VARIABLE = re.compile(r'(?i)environment="(\w+)=')
_SHORT_RSA_BYTES = 270  # a public key of 2,048 bits has 279
_KEYS_OF_AN_ACCOUNT = 3
_SHARED_FOLDERS = ("/srv/*", "/srv/*/*", "/data/*", "/data/*/*", "/var/www/*")
_MOST_FOLDERS = 40
_UPLOAD_PREFIX = "twin-"
_NO_LOGIN = 255  # ssh's own exit status for that
# `-F none` leaves out the crypto policy, which binds the host and not its clients.
_CLIENT = ["-F", "none"] + [
    f"-o{option}"
    for option in (
        "BatchMode=yes",
        "IdentitiesOnly=yes",
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
        "LogLevel=ERROR",
    )
]


@dataclass(frozen=True)
class Key:
    """What matters of one of an account's authorized keys."""

    account: str
    path: str  # of the file that lists it
    key_type: str  # as ssh-keygen's -t names it
    bits: int
    options: str = field(repr=False)


@dataclass(frozen=True)
class Login:
    key: Key

    kind = WorkloadKind.LOGIN

    @property
    def name(self) -> str:
        key = self.key
        return f"the SSH login of {key.account} (with an {key.key_type} key in {key.path})"

    def attempt(self, facts: HostFacts) -> Observation:
        with _authorized(self.key, facts) as (options, destination):
            done = commands.run(["ssh", *options, destination, "true"], common.NO_LIMIT)
        if done.status == _NO_LOGIN:
            return Observation(Fault("is refused", quote=common.telling(done.stderr)))
        # A forced command, or an account that is only for SFTP, may well fail `true`.
        said = common.errors_in(f"{done.stdout}\n{done.stderr}") if done.status else {}
        return Observation(status=done.status, errors=said, variables=self._variables(facts))

    def _variables(self, facts: HostFacts) -> frozenset[str]:
        """Name those of the variables set by the key's options that a session really gets."""
        options = _OPTION.findall(self.key.options)
        names = [found[1] for one in options if (found := _VARIABLE.match(one))]
        if not names:
            return frozenset()
        unforced = ",".join(one for one in options if not one.lower().startswith("command="))
        with _authorized(replace(self.key, options=unforced), facts) as (flags, destination):
            listed = commands.run(["ssh", *flags, destination, "env"], common.NO_LIMIT).stdout
        return frozenset(names) & {line.partition("=")[0] for line in listed.splitlines()}


@dataclass(frozen=True)
class Transfer:
    key: Key
    folders: tuple[str, ...]  # as the account sees them. It can write to each.

    kind = WorkloadKind.TRANSFER

    @property
    def name(self) -> str:
        return f"an SFTP transfer by {self.key.account}"

    def attempt(self, facts: HostFacts) -> Observation:
        began = outputs.now()
        done, worked = _upload_and_fetch(self.key, self.folders, facts)
        if done.status:
            return Observation(Fault("is refused", quote=common.telling(done.stderr)))
        if failed := [folder for folder in self.folders if folder not in worked]:
            return Observation(Fault(f"fails in {failed[0]}", quote=common.telling(done.stderr)))
        written = outputs.written_since(began)  # by the twin's services too
        return Observation(outputs={key: one for key, one in written.items() if _is_upload(one)})


def find(facts: HostFacts) -> Iterator[Login | Transfer]:
    """Yield a login for each kind of key of each account, and a transfer if it can use SFTP."""
    patterns = accounts.key_file_patterns()
    for account in _accounts():
        keys = [key for path in _key_files(account, patterns) for key in keys_in(path, account)]
        keys = list(dict.fromkeys(keys))[:_KEYS_OF_AN_ACCOUNT]
        yield from map(Login, keys)
        for key in keys:
            if "command=" not in key.options or "sftp" in key.options:
                # Its login is then uncovered too, as with an Ed25519 key in FIPS mode.
                with contextlib.suppress(OSError):
                    yield Transfer(key, _writable_folders(key, account, facts))
                    break


def keys_in(path: str, account: pwd.struct_passwd) -> Iterator[Key]:
    """Yield the keys of an authorized_keys file. `from=` goes: the twin is its own client."""
    for line in files.text_of(path).splitlines():
        found = _KEY_LINE.match(line.strip())
        if not found or line.lstrip().startswith("#") or "cert-authority" in (found[1] or ""):
            continue
        options = [one for one in _OPTION.findall(found[1] or "") if not one.startswith("from=")]
        key_type, bits = found[2].removeprefix("ssh-"), 256
        with contextlib.suppress(binascii.Error):
            is_short = len(base64.b64decode(found[3])) < _SHORT_RSA_BYTES
            if key_type == "rsa":
                bits = 1024 if is_short else 2048
            yield Key(account.pw_name, path, key_type, bits, ",".join(options))


def _accounts() -> list[pwd.struct_passwd]:
    """List the local accounts, and those of a directory that have a home here."""
    found = {account.pw_name: account for account in pwd.getpwall()}
    for home in glob.glob("/home/*"):
        with contextlib.suppress(KeyError, OSError):
            account = pwd.getpwuid(os.stat(home).st_uid)
            found.setdefault(account.pw_name, account)
    return list(found.values())


def _key_files(account: pwd.struct_passwd, patterns: Sequence[str]) -> list[str]:
    found = accounts.key_files(patterns, account.pw_name, account.pw_uid, account.pw_dir)
    # System accounts share homes such as /root, whose keys are not theirs.
    return [path for path in found if account.pw_uid == 0 or not files.is_within(path, "/root")]


@functools.cache
def _private_key(key_type: str, bits: int) -> str:
    path = f"{tempfile.mkdtemp(dir='/run')}/key"
    commands.output("ssh-keygen", "-q", "-t", key_type, "-b", str(bits), "-N", "", "-f", path)
    return path


@contextlib.contextmanager
def _authorized(key: Key, facts: HostFacts) -> Iterator[tuple[list[str], str]]:
    """List the twin's key for the account while the block runs. Yield ssh's options and target."""
    private, listing = _private_key(key.key_type, key.bits), Path(key.path)
    before = listing.read_bytes()
    line = f"{key.options} {Path(f'{private}.pub').read_text()}".lstrip()
    listing.write_bytes(before + b"\n" + os.fsencode(line))
    servers = [port for port in ports.find(facts) if port.program.startswith("sshd")]
    address, number = (servers[0].address, servers[0].number) if servers else ("127.0.0.1", 22)
    try:
        options = [*_CLIENT, "-i", private, f"-oPort={number}", f"-oHostName={address}"]
        yield [*options, f"-oUser={key.account}"], "twin"
    finally:
        listing.write_bytes(before)


def _sftp(key: Key, lines: Sequence[str], folder: str, facts: HostFacts) -> commands.CommandOutput:
    Path(folder, "batch").write_text("".join(f"{line}\n" for line in lines))
    with _authorized(key, facts) as (options, destination):
        return commands.run(["sftp", "-b", "batch", *options, destination], 60, folder)


def _is_upload(output: outputs.Output) -> bool:
    return os.path.basename(output.path).startswith(_UPLOAD_PREFIX)


def _upload_and_fetch(
    key: Key, folders: Sequence[str], facts: HostFacts
) -> tuple[commands.CommandOutput, list[str]]:
    """Put a file into each folder and get it back. Also return the folders in which that worked."""
    with tempfile.TemporaryDirectory(dir="/run") as here:
        sent, name = Path(here, "sent"), f"{_UPLOAD_PREFIX}{int.from_bytes(os.urandom(4), 'big')}"
        sent.write_text("from the twin\n")
        sent.chmod(0o666)  # so that the server's umask decides
        lines = []
        for number, folder in enumerate(folders):  # a leading dash lets sftp go on after a failure
            lines += [f'-put sent "{folder}/{name}"', f'-get "{folder}/{name}" {number}']
        done = _sftp(key, lines, here, facts)
        return done, [one for n, one in enumerate(folders) if Path(here, str(n)).exists()]


def _writable_folders(key: Key, account: pwd.struct_passwd, facts: HostFacts) -> tuple[str, ...]:
    """Find the folders that the account can upload to, by trying the likely ones."""
    with tempfile.TemporaryDirectory(dir="/run") as here:
        listed = _sftp(key, ["-@ls -l", "-@ls -l /"], here, facts).stdout
    seen = [line.split(None, 8)[-1] for line in listed.splitlines() if line.startswith("d")]
    near = [".", *seen, *(f"/{name.lstrip('/')}" for name in seen), *_shared_folders(account)]
    likely = [one for one in dict.fromkeys(near) if re.fullmatch(r"[\w./ -]+", one)]
    _, worked = _upload_and_fetch(key, likely[: 2 * _MOST_FOLDERS], facts)
    return tuple(one for one in worked if one not in ("/tmp", "/run", "/dev"))[:_MOST_FOLDERS]


def _shared_folders(account: pwd.struct_passwd) -> Iterator[str]:
    """Yield the folders outside its home that belong to the account or to one of its groups."""
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    for path in (path for pattern in _SHARED_FOLDERS for path in glob.iglob(f"{pattern}/")):
        info = os.stat(path)
        is_groups = info.st_gid in groups and info.st_mode & stat.S_IWGRP
        if account.pw_uid and (info.st_uid == account.pw_uid or is_groups):
            yield path.rstrip("/")
