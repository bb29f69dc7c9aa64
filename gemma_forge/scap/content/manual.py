"""Read DISA's manual STIG, whose requirements make up a checklist."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from lxml import etree

from gemma_forge.errors import UsageError
from gemma_forge.scap import files
from gemma_forge.scap.products.rhel9 import RHEL9
from gemma_forge.scap.products.rhel9.stig_ids import numbers_in


@dataclass(frozen=True)
class Requirement:
    """One entry of DISA's STIG, with all that a checklist repeats of it."""

    stig_id: str
    group_id: str
    group_title: str
    rule_id: str
    title: str
    severity: str
    weight: str
    notes: dict[str, str]  # the description's parts, such as VulnDiscussion
    check: str
    check_ref: dict[str, str]
    fix: str
    ccis: list[str]
    legacy_ids: list[str]


@dataclass(frozen=True)
class Manual:
    """One release of DISA's STIG, as it is written for people."""

    id: str
    title: str
    description: str
    version: str
    release: str
    target_key: str
    file_name: str
    requirements: list[Requirement]

    @property
    def reference(self) -> str:
        """The title and the release, in the form in which a checklist cites them."""
        return f"{self.title} :: Version {self.version}, {self.release}"

    def checked_by(self, stig_ids: Sequence[str], rule_numbers: Sequence[str]) -> list[Requirement]:
        """Find the requirements that a rule of the content cites, in whichever revision."""
        named = (self._by_name.get(name) for name in (*stig_ids, *rule_numbers))
        return list({one.stig_id: one for one in named if one}.values())

    @cached_property
    def _by_name(self) -> dict[str, Requirement]:
        return {
            name: one
            for one in self.requirements
            for name in (one.stig_id, *numbers_in([one.rule_id]))
        }


def read(path: Path, given_to: str = "--stig") -> Manual:
    """Read the one manual STIG in an XML file or a zip."""
    cure = f"Give {given_to} the zip of DISA's {RHEL9.name} STIG, "
    cure += "or the file in it named *Manual-xccdf.xml."
    found = []
    for name, root in files.documents(path, cure):
        if root.find("{*}Group/{*}Rule/{*}check/{*}check-content") is not None:
            found.append(_manual(root, PurePath(name).name))
    if len(found) != 1:
        raise UsageError(f"{path} holds {len(found) or 'no'} manual STIGs.", cure)
    return found[0]


def _manual(root: etree._Element, file_name: str) -> Manual:
    return Manual(
        id=root.get("id", ""),
        title=root.findtext("{*}title", ""),
        description=root.findtext("{*}description", ""),
        version=root.findtext("{*}version", ""),
        release=root.findtext("{*}plain-text[@id='release-info']", ""),
        target_key=root.findtext("{*}Group/{*}Rule/{*}reference/{*}identifier", ""),
        file_name=file_name,
        requirements=[
            _requirement(group, rule)
            for group in root.iterfind("{*}Group")
            for rule in group.iterfind("{*}Rule")
        ],
    )


def _requirement(group: etree._Element, rule: etree._Element) -> Requirement:
    idents = [ident.text or "" for ident in rule.iterfind("{*}ident")]
    check_ref = rule.find("{*}check/{*}check-content-ref")
    return Requirement(
        stig_id=rule.findtext("{*}version", "").strip(),
        group_id=group.get("id", ""),
        group_title=group.findtext("{*}title", ""),
        rule_id=rule.get("id", ""),
        title=rule.findtext("{*}title", ""),
        severity=rule.get("severity", "unknown"),
        weight=rule.get("weight", "10.0"),
        # The description's parts look like XML, but are text with bare angle brackets in it.
        notes=dict(re.findall(r"(?s)<(\w+)>(.*?)</\1>", rule.findtext("{*}description", ""))),
        check=rule.findtext("{*}check/{*}check-content", ""),
        check_ref={} if check_ref is None else dict(check_ref.items()),
        fix=rule.findtext("{*}fixtext", ""),
        ccis=[ident for ident in idents if ident.startswith("CCI-")],
        legacy_ids=[ident for ident in idents if not ident.startswith("CCI-")],
    )
