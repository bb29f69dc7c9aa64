"""Read DISA's SCAP benchmark, with which inspectors scan. Its checks are not those of SSG."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from lxml import etree

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.protocol.results import Results
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.scap import files
from gemma_forge.scap.content import rule_specs
from gemma_forge.scap.content.checks import Checks
from gemma_forge.scap.content.origin import benchmark_rule_id
from gemma_forge.scap.content.rules import Rule, read_rules
from gemma_forge.scap.products.rhel9 import RHEL9, stig_ids
from gemma_forge.scap.scanning.results import parse_xml, short_id

PROFILE = "(all)"
_CURE = (
    f"Set FORGE_BENCHMARK to the zip of DISA's {RHEL9.name} STIG SCAP Benchmark, or the XML in it."
)
_DISA = "xccdf_mil.disa.stig_benchmark_"
_OTHER_FILES = {
    "Benchmark": "a manual STIG or XCCDF alone, without the checks",
    "data-stream-collection": "SCAP content that is not DISA's",
    "asset-report-collection": "a scan's results",
    "CHECKLIST": "a checklist",
    "Tailoring": "a tailoring file",
}


@dataclass(frozen=True)
class Benchmark:
    """DISA's benchmark: its XML, to send to the host, and its rules."""

    data: bytes
    title: str
    release: str  # such as V2R9
    rules: Mapping[str, Rule]  # by our ids

    @classmethod
    def read(cls, path: Path) -> "Benchmark":
        """Read the one benchmark in a file or a zip. Refuse one for another system."""
        found, hint = [], "no XML file"
        for _, root in files.documents(path, _CURE):
            hint = _OTHER_FILES.get(etree.QName(root).localname, "another kind of XML")
            if _checklist_in(root) is not None:
                found.append(cls.of(root))
        if len(found) != 1:
            held = f"{len(found)} benchmarks" if found else hint
            raise UsageError(f"FORGE_BENCHMARK, {path}, holds {held}.", _CURE)
        names = (stig_id for rule in found[0].rules.values() for stig_id in rule.stig_ids)
        if not any(name.startswith(f"{RHEL9.stig_id_prefix}-") for name in names):
            title = text.shorten(found[0].title, 40)
            raise UsageError(f"FORGE_BENCHMARK, {path}, is for another system: {title}.", _CURE)
        return found[0]

    @classmethod
    def of(cls, collection: etree._Element) -> "Benchmark":
        checklist = _checklist_in(collection)
        assert checklist is not None
        data, version = etree.tostring(collection), checklist.findtext("{*}version", "").strip()
        numbers = re.fullmatch(r"0*(\d+)\.0*(\d+)(\.\d+)?", version)
        release = f"V{numbers[1]}R{numbers[2]}" if numbers else version
        rules = {rule.id: rule for rule in _rules(checklist, Checks(collection))}
        return cls(data, checklist.findtext("{*}title", "").strip(), release, rules)

    @property
    def name(self) -> str:
        return f"{self.title} {self.release}"

    def for_any_platform(self) -> bytes:
        """Return the XML without its check that the system is RHEL itself.

        Each rule keeps its own conditions.
        """
        collection = parse_xml(self.data)
        for platform in collection.findall("{*}component/{*}Benchmark/{*}platform"):
            platform.getparent().remove(platform)  # type: ignore[union-attr]
        etree.strip_elements(collection, "{*}Signature")  # it would no longer be valid
        return etree.tostring(collection)

    def under_our_ids(self, results: Results) -> Results:
        """Rename the results of a scan from DISA's rule ids to ours."""
        known = ((rule.id, short_id(rule.full_id)) for rule in self.rules.values())
        return {ours: results[disas] for ours, disas in known if disas in results}

    def rules_beside(self, profile: Mapping[str, Rule]) -> dict[str, Rule]:
        """Return the rules, each with a spec that covers the profile's rules for its requirement.

        A fix for one of them may then touch the same files and names as a fix for those.
        """
        found = {}
        for rule in self.rules.values():
            others = [r.spec for r in profile.values() if rule.stig_ids[0] in r.stig_ids]
            spec = replace(RuleSpec.of_all([rule.spec, *others]), wanted=rule.spec.wanted)
            found[rule.id] = replace(rule, spec=spec)
        return found


@dataclass(frozen=True)
class Inspection:
    """The results of a scan with the whole benchmark."""

    results: Results
    name: str
    skips_platform: bool  # its check for RHEL itself rejects the host, and was left out
    arf: bytes | None


def _checklist_in(collection: etree._Element) -> etree._Element | None:
    """Find DISA's XCCDF Benchmark element in a datastream."""
    found = collection.iterfind("{*}component/{*}Benchmark")
    return next((one for one in found if one.get("id", "").startswith(_DISA)), None)


def _rules(checklist: etree._Element, checks: Checks) -> Iterator[Rule]:
    """Yield the benchmark's rules under our ids, each with its fix text as its description.

    DISA's own description only says why. The fix text says what to do, with each command or
    configuration line on a row of its own.
    """
    how = {rule.get("id"): rule.findtext("{*}fixtext", "") for rule in checklist.iter("{*}Rule")}
    for disas_id, rule in read_rules(checklist, {}).items():
        if rule.stig_ids:
            rows = (row.strip() for row in how[rule.full_id].splitlines())
            ours = replace(
                rule,
                id=benchmark_rule_id(rule.stig_ids[0]),
                description=rule.fix_text,
                examples=tuple(row for row in rows if row and row[-1] not in ".:"),
                rule_numbers=stig_ids.numbers_in([disas_id]),
            )
            yield rule_specs.with_spec(ours, {}, checks)
