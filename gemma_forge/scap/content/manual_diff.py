"""Compare two releases of DISA's manual STIG. A requirement is known by its V-number."""

import difflib
import re

from pydantic import BaseModel

from gemma_forge.errors import UsageError
from gemma_forge.scap.content.manual import Manual, Requirement


class Changed(BaseModel, frozen=True):
    """A requirement that DISA has added, dropped or reworded. The fields are keys of the JSON."""

    stig_id: str
    v_number: str
    severity: str
    title: str
    earlier_stig_id: str | None = None  # if it had another
    parts: dict[str, list[str]] = {}  # for each reworded part, its lines with `-` or `+` before

    @property
    def names(self) -> set[str]:
        return {self.stig_id, self.v_number, self.earlier_stig_id or self.stig_id}


class ManualDiff(BaseModel, frozen=True):
    old: str
    new: str
    added: list[Changed]
    dropped: list[Changed]
    reworded: list[Changed]


def compare(old: Manual, new: Manual) -> ManualDiff:
    """List what has changed. White space and a rule's revision number are no change."""
    before, now = ({one.group_id: one for one in m.requirements} for m in (old, new))
    if before.keys().isdisjoint(now):
        raise UsageError(
            f'"{old.title}" and "{new.title}" are for different products.',
            "Name two releases of one STIG.",
        )
    both = (_reworded(before[number], one) for number, one in now.items() if number in before)
    return ManualDiff(
        old=old.reference,
        new=new.reference,
        added=[_named(one) for number, one in now.items() if number not in before],
        dropped=[_named(one) for number, one in before.items() if number not in now],
        reworded=[one for one in both if one.parts],
    )


def is_later(one: Manual, other: Manual) -> bool:
    def numbers(manual: Manual) -> list[int]:
        return [int(n) for n in re.findall(r"\d{1,6}", f"{manual.version} {manual.release}")[:2]]

    return numbers(one) > numbers(other)


def _named(one: Requirement) -> Changed:
    return Changed(
        stig_id=one.stig_id, v_number=one.group_id, severity=one.severity, title=one.title
    )


def _reworded(old: Requirement, new: Requirement) -> Changed:
    before, now = _parts(old), _parts(new)
    parts = {
        name: _changed_lines(before[name], words)
        for name, words in now.items()
        if before[name].split() != words.split()
    }
    earlier = old.stig_id if old.stig_id != new.stig_id else None
    return _named(new).model_copy(update={"parts": parts, "earlier_stig_id": earlier})


def _parts(one: Requirement) -> dict[str, str]:
    return {
        "STIG ID": one.stig_id,
        "severity": one.severity,
        "title": one.title,
        "discussion": one.notes.get("VulnDiscussion", ""),
        "check": one.check,
        "fix": one.fix,
        "CCIs": " ".join(sorted(one.ccis)),
    }


def _changed_lines(old: str, new: str) -> list[str]:
    def lines(words: str) -> list[str]:
        return [" ".join(line.split()) for line in words.splitlines() if line.strip()]

    diff = list(difflib.unified_diff(lines(old), lines(new), n=0, lineterm=""))[2:]
    return [line for line in diff if not line.startswith("@")]
