"""The fleet's state: a row for each host, and the findings that most hosts share."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from gemma_forge.record.events import Standing
from gemma_forge.reports import templating
from gemma_forge.site.waivers import Waiver

EXPIRING_DAYS = 30
STALE_DAYS = 35  # a monthly scan has been missed
SEVERITIES = ("high", "medium", "low")


@dataclass(frozen=True)
class HostRow:
    name: str
    target: str
    run_id: str  # its latest, by which `export` and `report` find the host
    standing: Standing
    trouble: str | None

    @functools.cached_property
    def categories(self) -> tuple[int, ...]:
        """Its open requirements of CAT I, II and III. One of no known severity counts as II."""
        found = Counter(one.severity for one in self.standing.open.values())
        return found["high"], found.total() - found["high"] - found["low"], found["low"]

    @functools.cached_property
    def drifted(self) -> list[str]:
        """A waiver makes it a decision."""
        waived = {r for r, waiver in self.standing.waivers.items() if not waiver.has_expired}
        return [rule_id for rule_id in self.standing.drifted if rule_id not in waived]

    @functools.cached_property
    def expiring(self) -> list[Waiver]:
        """Also those that have expired while their rule still fails."""
        last_day = date.today() + timedelta(EXPIRING_DAYS)
        found = {waiver for waiver in self.standing.waivers.values() if waiver.expires <= last_day}
        return sorted(found, key=lambda waiver: (waiver.expires, waiver.name))

    @property
    def is_stale(self) -> bool:
        scanned = self.standing.scanned
        return not scanned or datetime.now(UTC) - scanned > timedelta(STALE_DAYS)

    @property
    def note(self) -> str:
        changed = "It was changed after its last scan." * self.standing.is_changed_since
        return self.trouble or changed


@dataclass(frozen=True)
class SharedFinding:
    stig_id: str
    severity: str
    title: str
    hosts: Sequence[int]  # their places in the list of rows


def most_pressing_first(rows: Sequence[HostRow]) -> list[HostRow]:
    def place(row: HostRow) -> tuple[object, ...]:
        return not row.drifted, not row.trouble, *(-n for n in row.categories), row.name

    return sorted(rows, key=place)


def shared_findings(rows: Sequence[HostRow]) -> list[SharedFinding]:
    """By the number of hosts, and then gravest first."""
    hosts, about = defaultdict(list), {}
    for number, row in enumerate(rows):
        for name, requirement in row.standing.open.items():
            hosts[name].append(number)
            if requirement.title or name not in about:
                about[name] = requirement
    found = [SharedFinding(n, about[n].severity, about[n].title, own) for n, own in hosts.items()]
    grade = {name: number for number, name in enumerate(SEVERITIES)}
    return sorted(found, key=lambda f: (-len(f.hosts), grade.get(f.severity, 1), f.stig_id))


def page(rows: Sequence[HostRow]) -> str:
    findings = shared_findings(rows)
    return templating.render(
        "fleet",
        rows=rows,
        findings=findings,
        # One bit for each host keeps the page small.
        masks={f.stig_id: f"{sum(1 << number for number in f.hosts):x}" for f in findings},
        now=datetime.now(UTC),
        expiring_days=EXPIRING_DAYS,
        stale_days=STALE_DAYS,
    )
