"""Read results that a scanner saved elsewhere, as XCCDF 1.1, XCCDF 1.2 or ARF."""

from dataclasses import dataclass
from pathlib import Path

from lxml import etree

from gemma_forge.errors import UsageError
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.wording import some
from gemma_forge.scap import files
from gemma_forge.scap.content import tailoring
from gemma_forge.scap.products.rhel9.stig_ids import stig_ids_of
from gemma_forge.scap.scanning.results import results_in, short_id

_CURE = "Name a scanner's XCCDF or ARF results, such as `oscap xccdf eval --results` writes."
_OTHER_FILES = {
    "Benchmark": "a benchmark",
    "data-stream-collection": "SCAP content",
    "oval_results": "the details of OVAL checks",
    "CHECKLIST": "a checklist",
}


@dataclass(frozen=True)
class SavedScan:
    """The results of one scan of one host, with the STIG IDs of its rules."""

    target: str
    results: Results
    stig_ids: dict[str, tuple[str, ...]]


def read(path: Path) -> SavedScan:
    """Read the one scan in a file or a zip. Refuse a file that holds none, or several."""
    scans: list[tuple[str, SavedScan]] = []
    known: set[frozenset[tuple[str, Result]]] = set()  # a zip may hold one scan in two forms
    hint = ""
    for name, root in files.documents(path, _CURE, without=files.CHECK_DETAILS):
        hint = _what_else(root)
        new = [s for s in _scans(root, name) if frozenset(s.results.items()) not in known]
        known.update(frozenset(scan.results.items()) for scan in new)
        scans += [(name, scan) for scan in new]
    if not scans:
        raise UsageError(f"{path} holds no results of rules.{hint}", _CURE)
    if len(scans) > 1:
        listed = some([f"{scan.target or 'a host'} in {name}" for name, scan in scans], 5)
        raise UsageError(f"{path} holds {len(scans)} scans: {listed}.", "Give one at a time.")
    return scans[0][1]


def _scans(root: etree._Element, name: str) -> list[SavedScan]:
    """List the last scan of each host and benchmark in a document.

    There can be two, since `oscap --remediate` saves one before its fixes and one after.
    """
    known = {short_id(rule.get("id", "")): stig_ids_of(rule) for rule in root.iter("{*}Rule")}
    found = {}
    for test in root.iter("{*}TestResult"):
        try:
            results = results_in(test)
        except ValueError as error:
            raise UsageError(f"{name} holds a result that XCCDF lacks: {error}.", _CURE) from error
        versions = {
            short_id(result.get("idref", "")): (version,)
            for result in test.iterfind("{*}rule-result")
            if (version := result.get("version"))
        }
        ids = {r: named for r in results if (named := known.get(r) or versions.get(r))}
        if results:
            target = test.findtext("{*}target", "").strip()
            found[target, frozenset(results)] = SavedScan(target, results, ids)
    return list(found.values())


def _what_else(root: etree._Element) -> str:
    """Say what a document without results is, as a sentence for the error message."""
    kind = etree.QName(root).localname
    if kind == "Tailoring":
        return f" It is a tailoring file, for FORGE_TAILORING, and {tailoring.changes_in(root)}."
    return f" It is {_OTHER_FILES[kind]}." if kind in _OTHER_FILES else ""
