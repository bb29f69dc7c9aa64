"""Describe the fleet for `status`: a row for each host, and the findings that hosts share."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from gemma_forge import text
from gemma_forge.assessment import marks
from gemma_forge.assessment.tally import Cora, Count, Tally, category_of
from gemma_forge.protocol.wording import some
from gemma_forge.record import coverage
from gemma_forge.record.enums import Standard
from gemma_forge.record.events import Standing
from gemma_forge.reports import templating
from gemma_forge.site.waivers import Waiver, lapsed

EXPIRING_DAYS = 30
STALE_DAYS = 35  # a monthly scan has been missed
SEVERITIES = ("high", "medium", "low")


@dataclass(frozen=True)
class HostRow:
    """One host of the fleet."""

    name: str
    target: str
    run_id: str  # its latest run, by which `export` and `report` find the host
    standing: Standing
    tally: Tally | None  # None if it was never scanned
    trouble: str | None

    @functools.cached_property
    def count(self) -> Count:
        return self.tally.count if self.tally else Count()

    @property
    def categories(self) -> tuple[int, ...]:
        """Count its open requirements of CAT I, II and III."""
        return tuple(self.count.by_category.values())

    @property
    def is_of_stig(self) -> bool:
        return bool(self.tally and self.tally.standard is Standard.STIG)

    @functools.cached_property
    def cora(self) -> Cora | None:
        return self.tally.cora if self.tally else None

    @functools.cached_property
    def drifted(self) -> list[str]:
        """Return the rules that have got worse, except those that a waiver allows as a whole."""
        own = self.standing.waivers
        waived = {r for r, waiver in own.items() if not (waiver.has_expired or waiver.exceptions)}
        return [rule_id for rule_id in self.standing.drifted if rule_id not in waived]

    @functools.cached_property
    def drift(self) -> list[str]:
        """Name the drifted rules, and the accounts, keys and ports that are new."""
        return [*self.drifted, *map(str, self.standing.added)]

    @property
    def check_errors(self) -> Mapping[str, str]:
        """Return the rules that the scanner could not check, each with the reason."""
        return self.standing.check_errors or {}

    @functools.cached_property
    def expiring(self) -> list[Waiver]:
        """Return the waivers that expire soon, or have expired while their rule still fails."""
        last_day = date.today() + timedelta(EXPIRING_DAYS)
        found = {waiver for waiver in self.standing.waivers.values() if waiver.expires <= last_day}
        found.update(lapsed(self.standing.exceptions))
        return sorted(found, key=lambda waiver: (waiver.expires, waiver.name))

    @property
    def is_stale(self) -> bool:
        scanned = self.standing.scanned
        return not scanned or datetime.now(UTC) - scanned > timedelta(STALE_DAYS)

    @property
    def is_in_doubt(self) -> bool:
        """Tell whether its counts or its waivers cannot be relied on."""
        has_lapsed = any(waiver.has_expired for waiver in self.expiring)
        return bool(self.trouble or self.check_errors or self.is_stale or has_lapsed)

    @property
    def is_broken(self) -> bool:
        """Tell whether its probes failed, or units were down, when a run last looked."""
        return bool(self.standing.harm or self.standing.units_down)

    @property
    def is_pressing(self) -> bool:
        return bool(self.is_broken or self.drift or self.is_in_doubt)

    @property
    def note(self) -> str:
        """Say what its numbers do not: how the host and its last run stand."""
        return " ".join([*self._breakage(), *self._remarks()])

    @property
    def reasons(self) -> list[str]:
        """List all that is amiss beside its open requirements, in sentences, the gravest first."""
        said = self._breakage()
        if self.drift:
            said.append(f"Drifted: {some(self.drift, 6)}")
        said += self._remarks()
        if self.standing.scanned and self.is_stale:
            said.append(f"Its last scan is over {STALE_DAYS} days old.")
        elif self.is_stale:
            said.append("It has never been scanned.")
        for reason, rule_ids in list(coverage.by_reason(self.check_errors.items()).items())[:3]:
            said.append(f"Could not check {some(rule_ids, 3)}: {reason}.")
        for waiver in self.expiring[:3]:
            ends = "ended" if waiver.has_expired else "ends"
            said.append(f"The waiver of {waiver.name} {ends} on {waiver.expires}.")
        return [" ".join(sentence.split()) for sentence in said]

    def _breakage(self) -> list[str]:
        said = []
        if harm := self.standing.harm:
            said.append(f"It needs a person: {harm.removesuffix('.')}.")
        if down := self.standing.units_down:
            verb = "are" if down[1:] else "is"
            said.append(f"{text.count(len(down), 'unit')} {verb} down: {some(down, 4)}.")
        return said

    def _remarks(self) -> list[str]:
        said = []
        if self.trouble:
            said.append(self.trouble)
        elif self.standing.is_changed_since:
            said.append("It was changed after its last scan.")
        if waiting := self.standing.pending_reboot:
            said.append(f"A reboot is pending, for {text.count(len(waiting), 'rule')}.")
        if self.tally and not self.is_of_stig:
            said.append(f"{self.tally}.")
        return said


@dataclass(frozen=True)
class SharedFinding:
    """An open requirement, with all the hosts on which it is open."""

    stig_id: str
    severity: str
    title: str
    hosts: Sequence[int]  # their indexes in the list of rows

    @property
    def category(self) -> str:
        return category_of(self.severity)


def most_pressing_first(rows: Sequence[HostRow]) -> list[HostRow]:
    """Sort the hosts: the broken ones first, then those with drift, in doubt, or most findings."""

    def place(row: HostRow) -> tuple[object, ...]:
        findings = (*row.categories, row.count.open)
        troubles = (row.standing.harm, row.is_broken, row.drift, row.is_in_doubt)
        return *(not trouble for trouble in troubles), *(-n for n in findings), row.name

    return sorted(rows, key=place)


def shared_findings(rows: Sequence[HostRow]) -> list[SharedFinding]:
    """Return the STIG's open requirements: those of most hosts first, and then the most severe."""
    hosts, about = defaultdict(list), {}
    for number, row in enumerate(rows):
        for name, requirement in row.tally.open.items() if row.tally and row.is_of_stig else ():
            hosts[name].append(number)
            if requirement.title or name not in about:
                about[name] = requirement
    found = [SharedFinding(n, about[n].severity, about[n].title, own) for n, own in hosts.items()]
    grade = {name: number for number, name in enumerate(SEVERITIES)}
    return sorted(found, key=lambda f: (-len(f.hosts), grade.get(f.severity, 1), f.stig_id))


def marking_of(rows: Sequence[HostRow]) -> str:
    return marks.joined_markings(row.standing.marking for row in rows)


def page(rows: Sequence[HostRow]) -> str:
    """Render the fleet's HTML page, of rows that are sorted with the most pressing first."""
    findings = shared_findings(rows)
    return templating.render(
        "fleet",
        marking_of(rows),
        parts=("frame",),
        rows=rows,
        worst=next((row for row in rows if row.is_pressing or row.count.open), None),
        findings=findings,
        # A finding's hosts are written as a bit mask, which keeps the page small.
        masks={f.stig_id: f"{sum(1 << number for number in f.hosts):x}" for f in findings},
        now=datetime.now(UTC),
        expiring_days=EXPIRING_DAYS,
        stale_days=STALE_DAYS,
    )
