"""Unpack the files that users bring, piece by piece and within a limit."""

import bz2
import gzip
import io
import lzma
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gemma_forge.errors import UsageError

PIECE = 64 << 10
MOST_MEMBERS = 10_000
_ZIP, _ZIP_ENTRY = b"PK\x03\x04", b"PK\x01\x02"
# The format is told by the first bytes, since Satellite and the Compliance Operator save bzip2
# under several names.
_OPENERS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    b"BZh": bz2.BZ2File,
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"\xfd7zXZ": lzma.LZMAFile,
}
# What the standard library raises for a damaged file.
DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    struct.error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)

Pieces = Iterable[bytes]


def contents(path: Path, limit: int, cure: str) -> Iterator[tuple[str, Pieces]]:
    """Yield the file's name and unpacked content, or those of each XML file in a zip."""
    with reporting_damage(path, cure), path.open("rb") as file:
        check_size(path.stat().st_size, limit, path, cure)
        head = file.peek(8)
        if not head.startswith(_ZIP):
            opener = next((o for magic, o in _OPENERS.items() if head.startswith(magic)), None)
            yield path.name, pieces(opener(file) if opener else file, limit, path, cure)
            return
        archive = open_zip(file)
        members = [m for m in archive.infolist() if m.filename.lower().endswith(".xml")]
        members = [m for m in members if not m.filename.startswith("__MACOSX/")]
        check_size(sum(member.file_size for member in members), limit, path, cure)
        for member in members:
            yield member.filename, pieces(archive.open(member), limit, path, cure)


def pieces(
    stream: IO[bytes] | io.BufferedIOBase, limit: int, name: object, cure: str
) -> Iterator[bytes]:
    """Yield a stream piece by piece. Refuse it once it has given more than `limit` bytes."""
    size = 0
    with reporting_damage(name, cure):
        while piece := stream.read(PIECE):
            size += len(piece)
            check_size(size, limit, name, cure)
            yield piece


def joined(content: Pieces) -> bytes:
    """Join the pieces in half the memory that `bytes.join` takes."""
    whole = io.BytesIO()
    whole.writelines(content)
    return whole.getvalue()


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip, unless its members could take more memory than its list of files says."""
    if sum(piece.count(_ZIP_ENTRY) for piece in iter(lambda: file.read(PIECE), b"")) > MOST_MEMBERS:
        raise zipfile.BadZipFile(f"it has more than the limit of {MOST_MEMBERS} files")
    archive = zipfile.ZipFile(file)
    # zipfile unpacks bzip2 and LZMA with no bound, whatever size the list gives.
    if any(
        m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        for m in archive.infolist()
    ):
        raise zipfile.BadZipFile("it is packed with another method than zip's usual Deflate")
    return archive


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as file:
        return joined(iter(lambda: file.read(PIECE), b""))


def check_size(size: int, limit: int, name: object, cure: str) -> None:
    """Refuse the file `name` if its size is above the limit."""
    if size > limit:
        raise UsageError(f"{name} holds more than the limit of {limit >> 20} MB.", cure)


@contextmanager
def reporting_damage(name: object, cure: str) -> Iterator[None]:
    """Turn any error of reading or unpacking the file `name` into a `UsageError`."""
    try:
        yield
    except DAMAGE as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"{name} cannot be read: {why}.", cure) from error
