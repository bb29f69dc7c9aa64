"""Read the scanner's own files (ARF), and check the record and checklists against them."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lxml import etree

from gemma_forge import text
from gemma_forge.assessment.statuses import status_by_scans
from gemma_forge.errors import UsageError
from gemma_forge.protocol.addresses import is_loopback
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.wording import some
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.record.store import arf_path
from gemma_forge.scap import files
from gemma_forge.scap.archives import Pieces
from gemma_forge.scap.content.manual import Manual
from gemma_forge.scap.content.origin import benchmark_rule_id
from gemma_forge.scap.products.rhel9.stig_ids import numbers_in, rule_numbers_of, stig_ids_of
from gemma_forge.scap.scanning.results import results_in, short_id
from gemma_forge.site.answers import Status

SCAN_AGAIN = "Run `gemma-forge drift` on the host, which scans it anew."
_HOST_NAME = "urn:xccdf:fact:asset:identifier:host_name"
_CLOSED = (Status.NOT_A_FINDING, Status.NOT_APPLICABLE)


@dataclass(frozen=True)
class Arf:
    """What we need of one ARF file."""

    results: Results  # without the rules that were not selected
    names: Mapping[str, tuple[str, ...]]  # by rule: its STIG IDs, and DISA's rule numbers
    hosts: tuple[str, ...] = ()  # the scanned host's names, and then its addresses

    @classmethod
    def of(cls, data: bytes | Pieces, name: object, *, of_benchmark: bool = False) -> "Arf":
        root = files.parse(data, name, SCAN_AGAIN, without=files.CHECK_DETAILS)
        try:
            results = {
                r: one for t in root.iter("{*}TestResult") for r, one in results_in(t).items()
            }
        except ValueError as error:
            raise UsageError(f"{name} holds a result that XCCDF lacks.", SCAN_AGAIN) from error
        ours, names = {}, {}
        for rule in root.iter("{*}Rule"):
            own, stig_ids = short_id(rule.get("id", "")), stig_ids_of(rule)
            ours[own] = benchmark_rule_id(stig_ids[0]) if of_benchmark and stig_ids else own
            names[ours[own]] = (*stig_ids, *rule_numbers_of(rule), *numbers_in([own]))
        selected = {ours.get(r, r): one for r, one in results.items() if one != Result.NOT_SELECTED}
        return cls(selected, names, _hosts_in(root))

    def is_of(self, host: str) -> bool:
        """Tell whether this names the scanned host, ignoring case and a domain on one side."""
        given = host.strip().lower()
        known = (text.printable(one).lower() for one in self.hosts)
        return not self.hosts or any(
            given == one or given.startswith(f"{one}.") or one.startswith(f"{given}.")
            for one in known
        )


def _hosts_in(root: etree._Element) -> tuple[str, ...]:
    """Return the scanned host's names and addresses, except those that every host has.

    OpenSCAP's `target` is the name that the resolver gives, which is often `localhost`.
    """

    def texts(path: str) -> list[str]:
        return [said for one in root.iterfind(f".//{path}") if (said := (one.text or "").strip())]

    own = texts("{*}primary_host_name") + texts(f"{{*}}fact[@name='{_HOST_NAME}']")
    targets = texts("{*}TestResult/{*}target")
    resolved = [name for name in targets if not name.startswith("localhost")]
    addresses = [one for one in texts("{*}TestResult/{*}target-address") if not is_loopback(one)]
    return tuple(dict.fromkeys([*(own + resolved or targets), *addresses]))


@dataclass(frozen=True)
class ScannerFiles:
    """The ARF files of one scan, compressed with gzip as the record keeps them."""

    run: RunState
    content: bytes
    benchmark: bytes | None

    @classmethod
    def read(cls, run: RunState, state_dir: Path, *, with_benchmark: bool) -> "ScannerFiles":
        paths = [arf_path(state_dir, run.id, of_benchmark=kind) for kind in (False, True)]
        try:
            return cls(
                run, paths[0].read_bytes(), paths[1].read_bytes() if with_benchmark else None
            )
        except OSError as error:
            raise MissingFileError(
                f"The scanner's file {error.filename} is missing.", f"Put it back. Or: {SCAN_AGAIN}"
            ) from error

    def unpacked(self, packed: bytes) -> bytes:
        try:
            return gzip.decompress(packed)
        except (OSError, EOFError, zlib.error) as error:
            raise UsageError(f"An ARF of run {self.run.id} is damaged.", SCAN_AGAIN) from error

    def arfs(self) -> list[Arf]:
        name = f"An ARF of run {self.run.id}"
        found = [Arf.of(self.unpacked(self.content), name)]
        if self.benchmark:
            found.append(Arf.of(self.unpacked(self.benchmark), name, of_benchmark=True))
        return found


class MissingFileError(UsageError):
    """The scan left no ARF, or the record was copied without it."""


def of_host(state: HostState, state_dir: Path) -> ScannerFiles:
    """Return the files of the last scan, or else of an earlier one with the same results."""
    assert state.last_scan
    last = state.last_scan.run
    same = (r for r in reversed(state.runs.values()) if r.last_results == last.last_results)
    if not (run := next((run for run in (last, *same) if run.has_arf), None)):
        raise _no_arf(last)
    return ScannerFiles.read(run, state_dir, with_benchmark=bool(state.benchmark_results()))


def _no_arf(run: RunState) -> MissingFileError:
    return MissingFileError(f"Run {run.id} changed nothing, and so left no ARF.", SCAN_AGAIN)


def checked(state: HostState, scans: ScannerFiles) -> list[Arf]:
    """Parse the scanner's files, and raise unless the record has the same results."""
    assert state.last_scan
    arfs = scans.arfs()
    scanned = {rule_id: result for arf in arfs for rule_id, result in arf.results.items()}
    differing = []
    recorded = {**state.benchmark_results(), **state.scanner_results()}
    for rule_id in sorted({*recorded, *scanned}):
        said, found = (r.get(rule_id, Result.NOT_SELECTED) for r in (recorded, scanned))
        is_undone = state.unscanned and said is Result.FAIL
        if said is not found and not is_undone:
            differing.append(f"{rule_id} is {said} in the record, and {found} in the ARF")
    if differing and scans.run is not state.last_scan.run:
        raise _no_arf(state.last_scan.run)
    refuse(scans.run, differing)
    return arfs


def refuse(run: RunState, disagreements: list[str]) -> None:
    """Raise an error that lists the disagreements, if there are any."""
    if disagreements:
        listed = "; ".join(disagreements[:4])
        if len(disagreements) > 4:
            listed += f"; and {len(disagreements) - 4} more"
        raise UsageError(
            f"The record disagrees with the scanner's own file of run {run.id}, so one of them "
            f"was edited: {listed}.",
            f"Nothing is exported from it. Find out who has edited it. {SCAN_AGAIN}",
        )


def contradictions(
    statuses: Mapping[str, Status], numbers: Mapping[str, str], arfs: list[Arf]
) -> Iterator[str]:
    """Describe each status that the scans contradict.

    `numbers` has DISA's rule numbers by STIG ID.
    """
    by_name: dict[str, dict[str, Result]] = defaultdict(dict)
    for arf in arfs:
        for rule_id, names in arf.names.items():
            for name in names:
                by_name[name][rule_id] = arf.results.get(rule_id, Result.NOT_SELECTED)
    for stig_id, status in statuses.items():
        results = by_name[stig_id] | by_name[numbers.get(stig_id, "")]
        scanned = status_by_scans(stig_id, results)
        failing = [rule_id for rule_id, result in results.items() if result is Result.FAIL]
        if failing and status is not Status.OPEN:
            yield f"{stig_id} is {status}, but {some(failing, 2)} fails"
        elif scanned is Status.OPEN and status is Status.NOT_A_FINDING:
            yield f"{stig_id} is {status}, but no check of it passes"
        elif scanned in _CLOSED and status in _CLOSED and status is not scanned:
            yield f"{stig_id} is {status}, but the scan says {scanned}"


def numbers_in_manual(manual: Manual) -> dict[str, str]:
    """Return DISA's rule number for each STIG ID."""
    return {one.stig_id: n for one in manual.requirements for n in numbers_in([one.rule_id])}
