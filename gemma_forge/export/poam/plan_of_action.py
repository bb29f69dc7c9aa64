"""Collect a Plan of Action and Milestones: a row for each requirement that is open on any host.

A requirement whose check ended in an error gets a row too, since nothing shows that it is met.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from gemma_forge.assessment import comments, marks
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.scap.content.manual import Manual
from gemma_forge.scap.products.rhel9 import controls
from gemma_forge.scap.products.rhel9.stig_ids import is_stig_id, rule_number_for, stig_id_for
from gemma_forge.site.answers import Status

CHECKS, DEVICES, COMMENTS = "Security Checks", "Devices Affected", "Comments"
CONTROLS, MITIGATIONS = "Security Control Number", "Mitigations"
COMPLETION, SOURCE = "Scheduled Completion Date", "Source Identifying Vulnerability"
# The columns and their widths. The system owner fills in those that `Poam.cells` leaves out.
COLUMNS = {
    "POA&M Item ID": 10,
    "Control Vulnerability Description": 45,
    "Security Control Number": 16,
    "Office/Org": 12,
    "Security Checks": 26,
    "Resources Required": 14,
    "Scheduled Completion Date": 14,
    "Milestone with Completion Dates": 14,
    "Milestone Changes": 14,
    "Source Identifying Vulnerability": 36,
    "Status": 10,
    "Comments": 60,
    "Raw Severity": 10,
    "Devices Affected": 16,
    "Mitigations": 14,
    "Severity": 10,
    "Relevance of Threat": 12,
    "Likelihood": 12,
    "Impact": 10,
    "Impact Description": 60,
    "Residual Risk Level": 12,
    "Recommendations": 60,
}
_ONGOING, _COMPLETED = "Ongoing", "Completed"
_LONGEST_COMMENT = 24_000  # a cell holds 32,767 characters, and the owner needs some

Row = Mapping[str, str]  # by column


_WordsAndHosts = dict[str, list[str]]  # each text, with the hosts that it holds for


@dataclass
class _Weakness:
    """One requirement, on all the hosts where it is open."""

    cells: Row  # those that are the same for every host
    hosts: list[str] = field(default_factory=list)
    comments: _WordsAndHosts = field(default_factory=dict)
    mitigations: _WordsAndHosts = field(default_factory=dict)
    completions: list[date] = field(default_factory=list)

    def add(self, host: str, found: Assessment, name: str) -> None:
        self.hosts.append(host)
        said = marks.joined(comments.by_hand(found, name), comments.comments(found, name))
        self.comments.setdefault(said, []).append(host)
        failing = (rule for rule in found.rules.get(name, ()) if rule.result is Result.FAIL)
        for waiver in dict.fromkeys(rule.granted for rule in failing if rule.granted):
            by = f"To be completed by {waiver.completion}." if waiver.completion else ""
            self.mitigations.setdefault(marks.joined(waiver.mitigation, by), []).append(host)
            self.completions += filter(None, [waiver.completion])


@dataclass
class Poam:
    """The open requirements of one or more hosts.

    Hosts are added one by one, so that a large fleet is never in memory at once.
    """

    manual: Manual | None
    departed: set[str] = field(default_factory=set)  # hosts that are retired or replaced
    _closed: dict[str, set[str]] = field(default_factory=dict)  # by host: its closed requirements
    _open: dict[str, _Weakness] = field(default_factory=dict)  # by requirement
    _sources: list[str] = field(default_factory=list)
    _markings: set[str] = field(default_factory=set)

    def add(self, host: str, found: Assessment) -> None:
        decided = (Status.NOT_A_FINDING, Status.NOT_APPLICABLE)
        known = {*found.verdicts, *found.rules}
        self._closed[host] = {name for name in known if found.status(name) in decided}
        self._sources.append(found.source)
        self._markings.add(found.state.site.marking)
        for name in (*found.tally.open, *found.in_error()):
            if name not in self._open:
                self._open[name] = _Weakness(_row(found, name))
            self._open[name].add(host, found, name)

    @property
    def marking(self) -> str:
        return marks.joined_markings(self._markings)

    @property
    def requirements(self) -> list[str]:
        """Return the open requirements, the most severe first."""
        return sorted(self._open, key=lambda name: (self._open[name].cells["Raw Severity"], name))

    def requirement_of(self, row: Row) -> str:
        """Return the STIG ID that a row names first, also by its V-number or DISA's rule id.

        A row of several V-numbers is the owner's own, and gives an empty name.
        """
        name = next(iter(row.get(CHECKS, "").split()), "").rstrip(",;")
        number = rule_number_for(name)
        if number and len(set(re.findall(r"(?i)V-(\d+)", row[CHECKS]))) > 1:
            return ""
        if number and self.manual:
            for required in self.manual.checked_by((), [number]):
                return required.stig_id
        return stig_id_for(name) or (name.upper() if is_stig_id(name.upper()) else name)

    def cells(self, name: str, old: Row, *, is_for_emass: bool = False) -> Row:
        """Return our values for a requirement's row, by column. The others are the owner's.

        `old` is the row as the file has it, and is empty for a new row.
        """
        weakness = self._open.get(name)
        listed = [device.strip() for device in re.split("[,;\n]", old.get(DEVICES, ""))]
        # A host stays listed until its own scan closes the requirement.
        others = [d for d in listed if d and name not in self._closed.get(d, ())]
        others = [device for device in others if device not in self.departed]
        devices = list(dict.fromkeys([*(weakness.hosts if weakness else ()), *others]))
        status, theirs = old.get("Status", "").strip(), marks.theirs(old.get(COMMENTS, ""))
        if not devices and old.get(DEVICES, "").strip():
            said = marks.marked(self._why_completed([device for device in listed if device]))
            return {"Status": _COMPLETED, DEVICES: "", COMMENTS: marks.joined(theirs, said)}
        if not weakness:
            return {} if set(devices) >= set(listed) - {""} else {DEVICES: "\n".join(devices)}
        ours = {column: words for column, words in weakness.cells.items() if words}
        if weakness.completions and not old.get(COMPLETION, "").strip():  # once set, it is final
            ours[COMPLETION] = max(weakness.completions).isoformat()
        written, mitigation = old.get(MITIGATIONS, ""), self._marked(weakness.mitigations)
        if mitigation or marks.theirs(written) != written.strip():
            ours[MITIGATIONS] = marks.joined(marks.theirs(written), mitigation)
        ours[SOURCE] = self._source()
        if is_for_emass:
            ours = _as_emass_imports(ours)
        if not old.get(CHECKS, "").strip().lower().startswith(name.lower()):  # another tool's row
            ours = {c: words for c, words in ours.items() if c == MITIGATIONS or not old.get(c)}
        return ours | {
            "Status": _ONGOING if status.lower() in ("", _COMPLETED.lower()) else status,
            DEVICES: "\n".join(devices),
            COMMENTS: marks.joined(theirs, self._marked(weakness.comments, self.marking)),
        }

    def _why_completed(self, devices: list[str]) -> str:
        closed = ", ".join(device for device in devices if device not in self.departed)[:2000]
        gone = ", ".join(device for device in devices if device in self.departed)[:2000]
        return marks.joined(
            closed and f"Closed on {closed}. {self._source()}",
            gone and f"No longer in service: {gone}.",
        )

    def _source(self) -> str:
        scans = f"OpenSCAP on {len(self._sources)} hosts, as each one's checklist tells."
        scans = scans if self._sources[1:] else self._sources[0]
        return f"{self.manual.reference}. {scans}" if self.manual else scans

    def _marked(self, by_words: _WordsAndHosts, lead: str = "") -> str:
        said = [
            f"On {some(hosts, 5)}: {words}" if self._sources[1:] else words
            for words, hosts in by_words.items()
            if words
        ]
        whole = marks.joined(lead, *said)[:_LONGEST_COMMENT]
        return marks.marked(whole) if whole else ""


def _row(found: Assessment, name: str) -> dict[str, str]:
    """Return the cells that describe a requirement, which are the same for every host."""
    rules, required = [rule.facts for rule in found.deciding_rules(name)], found.in_manual(name)
    of_rules = list(dict.fromkeys(control for rule in rules for control in rule.controls))
    checks = [name, required.group_id, required.rule_id, *required.ccis] if required else [name]
    titles = [rule.title for rule in rules] if rules and not required else [found.title(name)]
    return {
        "Control Vulnerability Description": "\n".join(titles),
        CONTROLS: ", ".join(controls.of_ccis(required.ccis if required else ()) or of_rules),
        CHECKS: "\n".join(checks),
        "Raw Severity": found.category(name) or "",
        "Impact Description": required.notes.get("VulnDiscussion", "") if required else "",
        "Recommendations": required.fix if required else "",
    }


def _as_emass_imports(cells: Row) -> dict[str, str]:
    """Give a row one control, one check and an American date."""
    checks = cells[CHECKS].split()
    ours = {**cells, CHECKS: next((one for one in checks if one.startswith("SV-")), checks[0])}
    ours[CONTROLS] = cells.get(CONTROLS, "").partition(", ")[0]
    if COMPLETION in cells:
        day = date.fromisoformat(cells[COMPLETION])
        ours[COMPLETION] = f"{day.month}/{day.day}/{day.year}"
    return ours
