"""Read what the content says about each rule, with the profile's values filled in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from lxml import etree

from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.scap.content.origin import RuleOrigin, origin_of
from gemma_forge.scap.products.rhel9.stig_ids import other_names, rule_numbers_of, stig_ids_of
from gemma_forge.scap.scanning.results import short_id

_BASH = "urn:xccdf:fix:script:sh"
_CIS = "cisecurity.org/benchmark/"
_OVAL = "http://oval.mitre.org/XMLSchema/oval-definitions-5"
_ASSIGNED = re.compile(r"^(\w+)='", re.MULTILINE)
_PATH = re.compile(r"/(?:etc|usr|var|boot|root|home|opt)/[\w./-]*\w")
# `oscap xccdf generate fix` frames every rule of the profile like this, fix or no fix.
_FIX = re.compile(
    r"^# BEGIN fix \(\d+ / \d+\) for '(?P<id>[^']+)'\n#+\n"
    r"\(>&2 echo \"Remediating rule [^\n]*?\"\)(?P<subshell>; \()?\n"
    r"(?P<script>.*?)^(?(subshell)\) )# END fix for '(?P=id)'$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Rule:
    """One check of the SCAP content, with its description and its vendor fix."""

    id: str
    full_id: str
    title: str
    description: str
    group: str
    values: Mapping[str, str]
    vendor_fix: str | None
    fix_needs_reboot: bool
    severity: str = "unknown"
    stig_ids: tuple[str, ...] = ()
    rule_numbers: tuple[str, ...] = ()  # DISA's, such as SV-257777
    controls: tuple[str, ...] = ()  # of NIST SP 800-53
    cis_numbers: tuple[str, ...] = ()  # its recommendations in the system's CIS benchmark
    disruption: str = "unknown"  # how disruptive the content expects the vendor fix to be
    fix_text: str = ""  # the content's instructions for a person, if it has any
    examples: tuple[str, ...] = ()  # the names and lines that its description sets off as code
    check_id: str = ""  # of its OVAL definition
    exported: Mapping[str, str] = field(default_factory=dict)  # `values`, by their variables' ids
    requires: tuple[str, ...] = ()  # the rules without which it has no effect
    assigned: Mapping[str, str] = field(default_factory=dict)  # the values that its fix uses
    spec: RuleSpec = field(default_factory=RuleSpec)  # filled in for the profile's rules
    check_digest: str = ""  # of its check and its values; also only for the profile's rules
    narrowed_fix: str | None = None  # the vendor fix kept to the offenders, if it needs that

    @property
    def origin(self) -> RuleOrigin:
        return origin_of(self.id)

    @property
    def other_names(self) -> tuple[str, ...]:
        """Return the STIG IDs and V-numbers by which people may name the rule."""
        return other_names(self.stig_ids, self.rule_numbers)

    @property
    def files(self) -> list[str]:
        """The paths that the rule's description or its vendor fix names."""
        return paths_in(f"{self.description} {self.vendor_fix}")


def paths_in(words: str) -> list[str]:
    """List the absolute paths in a text, each once."""
    return list(dict.fromkeys(_PATH.findall(words)))


def read_fixes(generated: str) -> dict[str, str | None]:
    """Parse the output of `oscap xccdf generate fix` into scripts by the rules' full ids.

    Every rule of the profile is in the result. One that has no vendor fix has None.
    """
    return {
        fix["id"]: None
        if f"FIX FOR THIS RULE '{fix['id']}' IS MISSING" in fix["script"]
        else fix["script"]
        for fix in _FIX.finditer(generated)
    }


def read_rules(document: etree._Element, fixes: Mapping[str, str | None]) -> dict[str, Rule]:
    """Read the rules from a scanner's results file, by short id.

    They keep the content's order, because its fixes expect to run in that order.
    """
    values = {
        element.get("idref", ""): element.text or ""
        for element in document.iterfind("{*}TestResult/{*}set-value")
    }
    names = {full_id.split("_value_", 1)[-1]: value for full_id, value in values.items()}
    rules = {}
    for element in document.iter("{*}Rule"):
        full_id = element.get("id", "")
        group = element.getparent()
        exports = element.iterfind("{*}check/{*}check-export")
        exported = {e.get("export-name", ""): e.get("value-id", "") for e in exports}
        check = element.find(f"{{*}}check[@system='{_OVAL}']/{{*}}check-content-ref")
        description = element.find("{*}description")
        controls = (e for e in element.iterfind("{*}reference") if "800-53" in e.get("href", ""))
        fix = element.find(f"{{*}}fix[@system='{_BASH}']")
        about_fix = {} if fix is None else dict(fix.attrib)
        rules[short_id(full_id)] = Rule(
            id=short_id(full_id),
            full_id=full_id,
            title=_prose(element.find("{*}title"), values),
            description=_prose(description, values),
            group="" if group is None else group.get("id", ""),
            values={n.split("_value_", 1)[-1]: values.get(n, "") for n in exported.values()},
            vendor_fix=fixes.get(short_id(full_id)),
            fix_needs_reboot=about_fix.get("reboot") == "true",
            severity=element.get("severity", "unknown"),
            stig_ids=stig_ids_of(element),
            rule_numbers=rule_numbers_of(element),
            controls=tuple((reference.text or "").strip() for reference in controls),
            cis_numbers=cis_numbers_of(element),
            disruption=about_fix.get("disruption", "unknown"),
            assigned={
                n: names[n]
                for n in _ASSIGNED.findall(fixes.get(short_id(full_id)) or "")
                if n in names
            },
            fix_text=_prose(element.find("{*}fixtext"), values),
            examples=_examples(description),
            check_id="" if check is None else check.get("name", ""),
            exported={variable: values.get(name, "") for variable, name in exported.items()},
            requires=tuple(short_id(e.get("idref", "")) for e in element.iterfind("{*}requires")),
        )
    return rules


def cis_numbers_of(rule: etree._Element) -> tuple[str, ...]:
    """Return the recommendations of a CIS benchmark that an XCCDF rule cites, such as 5.4.3.2."""
    references = rule.iterfind("{*}reference")
    return tuple((e.text or "").strip() for e in references if _CIS in e.get("href", ""))


def _examples(description: etree._Element | None) -> tuple[str, ...]:
    """Return the texts that a description sets off as code.

    `_prose` must have filled the values in first. A line break after a value is only layout, and
    becomes a space.
    """
    if description is None:
        return ()
    for placeholder in description.iter("{*}sub"):
        placeholder.tail = re.sub(r"^\n +", " ", placeholder.tail or "")
    return tuple("".join(e.itertext()) for e in description.iter("{*}pre", "{*}code"))


def _prose(element: etree._Element | None, values: Mapping[str, str]) -> str:
    """Return an element's text on one line. The values are written into the element itself."""
    if element is None:
        return ""
    for placeholder in element.iter("{*}sub"):
        placeholder.text = values.get(placeholder.get("idref", ""), "")
    return " ".join("".join(element.itertext()).split())
