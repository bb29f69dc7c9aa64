"""XML files that users bring: plain or compressed, within a size limit, and with no entities."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from lxml import etree

from gemma_forge.errors import UsageError

LARGEST = 256 << 20  # unpacked
_ZIP = b"PK\x03\x04"
# By content: Satellite and the Compliance Operator save bzip2 under several names.
_OPENERS: dict[bytes, Callable[[IO[bytes]], BufferedIOBase]] = {
    b"BZh": bz2.BZ2File,
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"\xfd7zXZ": lzma.LZMAFile,
}
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def unpacked(path: Path, cure: str) -> Iterator[tuple[str, bytes]]:
    """The file's name and content, or those of each XML file in a zip."""
    try:
        _within_limit(path.stat().st_size, path)
        with path.open("rb") as file:
            head = file.peek(8)
            if head.startswith(_ZIP):
                yield from _members(zipfile.ZipFile(file), path)
                return
            stream = next(
                (o(file) for magic, o in _OPENERS.items() if head.startswith(magic)), file
            )
            data = stream.read(LARGEST + 1)
            _within_limit(len(data), path)
            yield path.name, data
    except _DAMAGE as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"{path} cannot be read: {why}.", cure) from error


def _members(archive: zipfile.ZipFile, path: Path) -> Iterator[tuple[str, bytes]]:
    members = [m for m in archive.infolist() if m.filename.lower().endswith(".xml")]
    members = [m for m in members if not m.filename.startswith("__MACOSX/")]
    _within_limit(sum(member.file_size for member in members), path)
    for member in members:
        with archive.open(member) as file:
            yield member.filename, file.read(member.file_size)


def _within_limit(size: int, path: Path) -> None:
    if size > LARGEST:
        raise UsageError(
            f"{path} holds more than the limit of {LARGEST >> 20} MB.",
            "For a scan, save the XCCDF results alone (oscap's --results), which are far smaller.",
        )


def parse(data: bytes, name: object, cure: str) -> etree._Element:
    try:
        root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, remove_comments=True))
    except etree.XMLSyntaxError as error:
        raise UsageError(f"{name} is not well-formed XML: {error.msg}.", cure) from error
    if (declared := root.getroottree().docinfo.internalDTD) and declared.entities():
        raise UsageError(f"{name} declares XML entities, which are never expanded.", cure)
    return root
