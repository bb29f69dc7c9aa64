"""OpenSSH signatures, which `ssh-keygen` alone can check."""

import base64
import subprocess
import tempfile
import textwrap
from pathlib import Path

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError

NAMESPACE = "gemma-forge"
_FRAME = "-----BEGIN SSH SIGNATURE-----\n{}\n-----END SSH SIGNATURE-----\n"


class BadSignatureError(Exception):
    """Its text goes on from the signature's name."""


def sign(data: bytes, key: Path) -> bytes:
    """ssh-keygen asks for a passphrase itself, and takes a public key whose agent has it."""
    with tempfile.TemporaryDirectory() as aside:
        (path := Path(aside, "SHA256SUMS")).write_bytes(data)
        done = _keygen("sign", "-n", NAMESPACE, "-f", key, path)
        if done.returncode:
            raise UsageError(
                f"ssh-keygen cannot sign with {key}: {_complaint(done)}",
                "Name an OpenSSH private key that only you can read, or the public half of one "
                "that your agent holds.",
            )
        return Path(f"{path}.sig").read_bytes()


def check(data: bytes, signature: bytes, signers: Path | None) -> str:
    """Returns who has signed: a name from `signers`, or without that file the key's fingerprint."""
    if not _is_as_written(signature):
        raise BadSignatureError("is not a signature as ssh-keygen writes it")
    with tempfile.TemporaryDirectory() as aside:
        (path := Path(aside, "signature")).write_bytes(signature)
        done = _keygen("check-novalidate", "-n", NAMESPACE, "-s", path, data=data)
        if done.returncode:
            raise BadSignatureError("does not match SHA256SUMS, so one of the two was changed")
        key = done.stdout.decode(errors="replace").partition(" with ")[2].strip()
        if not signers:
            return f"the {key}"
        allowed = Path(aside, "signers")
        allowed.write_text(signers.read_text("utf-8-sig", errors="replace"), "utf-8")
        found = _keygen("find-principals", "-f", allowed, "-s", path)
        for name in found.stdout.decode(errors="replace").splitlines():
            terms = ("-n", NAMESPACE, "-f", allowed, "-I", name, "-s", path)
            if not _keygen("verify", *terms, data=data).returncode:
                return f"{name}, with the {key}"
    raise BadSignatureError(
        f"is by the {key}, which {signers} does not allow (each of its lines is a name, and then "
        "a public key)"
    )


def _is_as_written(signature: bytes) -> bool:
    """ssh-keygen passes over white space, and a changed byte must never pass."""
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
