"""Make and check OpenSSH signatures, which an assessor can also check with `ssh-keygen` alone.

This runs `ssh-keygen` and not asyncssh's `create_sshsig` and `validate_sshsig`. In asyncssh 2.25,
the first cannot sign with a key in an agent, and the second must be told who has signed and fails
on a quoted name in the file of allowed signers.
"""

import base64
import re
import subprocess
import tempfile
import textwrap
from pathlib import Path

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError

NAMESPACE = "gemma-forge"
_FRAME = "-----BEGIN SSH SIGNATURE-----\n{}\n-----END SSH SIGNATURE-----\n"
_BARE_KEY = re.compile(r"^(?=(?:ssh|ecdsa|sk)-\S+ AAAA)", re.MULTILINE)


class BadSignatureError(Exception):
    """A signature is not valid. The message completes a sentence that begins with its file."""


def sign(data: bytes, key: Path) -> bytes:
    """Return the signature of the data.

    `key` is a private key, for whose passphrase ssh-keygen asks the user, or the public half of a
    key in the user's agent.
    """
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "SHA256SUMS")).write_bytes(data)
        done = _keygen("sign", "-n", NAMESPACE, "-f", key, path)
        if done.returncode:
            raise UsageError(
                f"ssh-keygen cannot sign with {key}: {_complaint(done)}",
                "Name an OpenSSH private key that only you can read, or the public half of one "
                "that your agent holds.",
            )
        return Path(f"{path}.sig").read_bytes()


def check(data: bytes, signature: bytes, signers: Path | None) -> str:
    """Return who has signed the data, or raise BadSignatureError.

    With a file of allowed signers, the key must be in it, and the result has the signer's name.
    Without one, any key is accepted, and the result has only its fingerprint.
    """
    if not _is_as_written(signature):
        raise BadSignatureError("is not a signature as ssh-keygen writes it")
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "signature")).write_bytes(signature)
        done = _keygen("check-novalidate", "-n", NAMESPACE, "-s", path, data=data)
        if done.returncode:
            raise BadSignatureError("does not match SHA256SUMS, so one of the two was changed")
        key = done.stdout.decode(errors="replace").partition(" with ")[2].strip()
        if not signers:
            return f"the {key}"
        allowed = Path(scratch, "signers")
        allowed.write_text(_allowed_signers(signers), "utf-8")
        found = _keygen("find-principals", "-f", allowed, "-s", path)
        for name in found.stdout.decode(errors="replace").splitlines():
            options = ("-n", NAMESPACE, "-f", allowed, "-I", name, "-s", path)
            if not _keygen("verify", *options, data=data).returncode:
                return f"{name}, with the {key}"
    raise BadSignatureError(
        f"is by the {key}, which {signers} does not allow (it is a .pub file, or each of its lines "
        "is a name and then a public key)"
    )


def _allowed_signers(signers: Path) -> str:
    """Read a file of allowed signers. The key of a plain `.pub` file gets that file's name."""
    name = re.sub(r"[^\w.@-]", "_", signers.name)
    written = signers.read_text("utf-8-sig", errors="replace")
    return _BARE_KEY.sub(f"{name} ", written)


def _is_as_written(signature: bytes) -> bool:
    """Tell whether the signature is framed byte for byte as ssh-keygen writes it.

    ssh-keygen ignores white space when it reads one, but a changed byte must never pass.
    """
    try:
        blob = base64.b64decode(b"".join(signature.splitlines()[1:-1]))
    except ValueError:
        return False
    body = textwrap.fill(base64.b64encode(blob).decode(), 70)
    return signature == _FRAME.format(body).encode() and blob.startswith(b"SSHSIG\0\0\0\1")


def _keygen(*words: str | Path, data: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["ssh-keygen", "-Y", *words], input=data, capture_output=True, check=False
        )
    except OSError as error:
        raise ForgeError(
            f"ssh-keygen cannot be run: {error.strerror}.",
            "Install OpenSSH's client, 8.2 or later.",
        ) from error


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    said = done.stderr.decode(errors="replace").strip().splitlines() or ["It gave no reason."]
    return text.shorten(said[-1], 80)
