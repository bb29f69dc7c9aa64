"""Check an assessor's package. It is read in memory, and nothing in it is unpacked to a disk."""

import gzip
import hashlib
import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gemma_forge import signatures, text
from gemma_forge.errors import ForgeError
from gemma_forge.export import ckl, cklb, package, scanner_files
from gemma_forge.export.package import ABOUT, BENCHMARK_ARF, CKL, CKLB, CONTENT_ARF, SIGNATURE, SUMS
from gemma_forge.export.scanner_files import Arf
from gemma_forge.protocol.wording import some
from gemma_forge.scap import archives, files
from gemma_forge.scap.products.rhel9.stig_ids import numbers_in

LARGEST = 128 << 20
MOST_FILES = 100
_PLAIN_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
_SUM = re.compile(r"([0-9a-f]{64}) [ *](.+)")
_CURE = "Ask for the package again, as `gemma-forge export --format package` wrote it."


@dataclass(frozen=True)
class Verification:
    """What `verify` has found. The package is sound if there are no faults."""

    faults: list[str]  # each begins with a file's name
    signer: str | None
    files: int
    about: Mapping[str, object]  # the content of package.json


def verify(path: Path, signers: Path | None) -> Verification:
    """Check a package's checksums, its signature, and its checklists against its scans."""
    data = _read(path)
    faults: list[str] = []
    signer = None
    about: Mapping[str, object] = {}
    members = _members(data, path, faults)
    if not faults:
        faults += _against_sums(members)
    if SUMS in members and SIGNATURE in members:
        try:
            signer = signatures.check(members[SUMS], members[SIGNATURE], signers)
        except signatures.BadSignatureError as error:
            faults.append(f"{SIGNATURE} {error}")
    elif signers and not faults:
        faults.append(f"{SIGNATURE} is missing, so nobody has signed the package")
    if all(name in members for name in (ABOUT, CKLB, CKL, CONTENT_ARF)):
        try:
            about = _about(members[ABOUT])
            faults += _against_scans(members, str(about.get("host", "")))
        except ForgeError as error:
            faults.append(error.cause.removesuffix("."))
    if not faults and data != (expected := package.packed(members)):
        faults.append(_where_it_differs(data, expected, path))
    return Verification(faults, signer, len(members), about)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
    except OSError as error:
        raise ForgeError(f"{path} cannot be read: {error.strerror}.", "Check its name.") from error
    _within_limits(len(data), 0, path)
    return data


def _within_limits(size: int, count: int, path: Path) -> None:
    if size > LARGEST or count > MOST_FILES:
        limits = f"{LARGEST >> 20} MB in {MOST_FILES} files"
        raise ForgeError(f"{path} holds more than any package, {limits}.", _CURE)


def _members(data: bytes, path: Path, faults: list[str]) -> dict[str, bytes]:
    """Return the zip's files by name. Those that cannot be read are added to `faults`."""
    try:
        archive = archives.open_zip(io.BytesIO(data))
    except archives.DAMAGE as error:
        raise ForgeError(
            f"{path} is no zip, or its list of files is damaged: {error}.", _CURE
        ) from error
    listed, members = [m for m in archive.infolist() if not m.filename.endswith("/")], {}
    _within_limits(sum(member.file_size for member in listed), len(listed), path)
    for member in listed:
        name = member.filename
        if not _PLAIN_PATH.fullmatch(name):
            faults.append(f"{text.shorten(name, 60)!r} is no plain path inside the package")
        elif name in members:
            faults.append(f"{name} is in the zip twice")
        else:
            try:
                members[name] = archives.read_member(archive, member)
            except archives.DAMAGE as error:
                faults.append(f"{name} is damaged ({text.shorten(str(error), 60)})")
    return members


def _against_sums(members: Mapping[str, bytes]) -> Iterator[str]:
    """Yield a fault for each file that is missing, added or changed."""
    if SUMS not in members:
        yield f"{SUMS} is missing, so this is no package of gemma-forge's"
        return
    lines = [_SUM.fullmatch(x) for x in members[SUMS].decode(errors="replace").split("\n")[:-1]]
    if not all(lines) or not members[SUMS].endswith(b"\n"):
        yield f"{SUMS} has a line that is no checksum"
    sums = {line[2]: line[1] for line in lines if line}
    for name in sorted({*sums, *members, ABOUT, CKLB, CKL, CONTENT_ARF} - {SUMS, SIGNATURE}):
        if name not in members:
            yield f"{text.shorten(name, 60)} is missing"
        elif name not in sums:
            yield f"{name} is not listed in {SUMS}"
        elif hashlib.sha256(members[name]).hexdigest() != sums[name]:
            yield f"{name} does not have the checksum that {SUMS} gives"


def _about(data: bytes) -> Mapping[str, object]:
    try:
        about = dict(files.parse_json(data, ABOUT, _CURE))
        is_later = about["format"] > package.FORMAT
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ForgeError(f"{ABOUT} cannot be read.", _CURE) from error
    if is_later:
        raise ForgeError(f"{ABOUT} is from a later release of gemma-forge, so upgrade.", "")
    return about


def _against_scans(members: Mapping[str, bytes], host: str) -> Iterator[str]:
    """Yield a fault for each host name or status that the scanner's files contradict."""
    arfs = [
        Arf.of(_unpacked(members[name], name), name, of_benchmark=name == BENCHMARK_ARF)
        for name in (CONTENT_ARF, BENCHMARK_ARF)
        if name in members
    ]
    try:
        document = files.parse_json(members[CKLB], CKLB, _CURE)
        rules = [rule for stig in document["stigs"] for rule in stig["rules"]]
        numbers = {r["rule_version"]: n for r in rules for n in numbers_in([r["rule_id_src"]])}
        read = {CKLB: cklb.read(document), CKL: ckl.read(files.parse(members[CKL], CKL, _CURE))}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ForgeError(f"{CKLB} or {CKL} is no checklist.", _CURE) from error
    named = {ABOUT: host} | {name: one.asset["HOST_NAME"] for name, one in read.items()}
    for name, own_host in named.items():
        if other := next((arf for arf in arfs if not arf.is_of(own_host)), None):
            said, scanned = (text.shorten(one, 40) for one in (own_host, other.hosts[0]))
            yield f"{name} names the host {said!r}, but the scan is of {scanned!r}"
    statuses = {n: {i: r.status for i, r in one.reviews.items()} for n, one in read.items()}
    for name, own in statuses.items():
        yield from (
            f"{name}: {fault}" for fault in scanner_files.contradictions(own, numbers, arfs)
        )
    if differing := sorted({i for i, _ in statuses[CKL].items() ^ statuses[CKLB].items()}):
        yield f"{CKLB} and {CKL} differ in {some(differing, 4)}"


def _unpacked(data: bytes, name: str) -> archives.Pieces:
    return archives.pieces(gzip.GzipFile(fileobj=io.BytesIO(data)), files.LARGEST, name, _CURE)


def _where_it_differs(data: bytes, expected: bytes, path: Path) -> str:
    """Say where a zip was changed, given that all the files in it are intact."""
    pairs = enumerate(zip(data, expected, strict=False))
    at = next((n for n, (a, b) in pairs if a != b), min(len(data), len(expected)))
    archive = zipfile.ZipFile(io.BytesIO(expected))
    before = [m.filename for m in archive.infolist() if m.header_offset <= at]
    part = f"the header of {before[-1]}" if at < archive.start_dir else "its list of files"
    return f"{path.name} was changed or packed anew, in {part}; the files in it are whole"
