"""A trial: run fixes on a host under a checkpoint, and gather the evidence for a verdict.

A run and the Ansible role both use it, so it needs only Python 3.9's standard library. It records
nothing and gives no verdict.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

from gemma_forge.protocol.fix import Fix

_MOST_TOLD = 3


class RanScript(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def overreach(self) -> Sequence[str]:
        """Its side effects that are not allowed."""


class ScanResult(Protocol):
    @property
    def effective(self) -> Sequence[str]:
        """The rules that pass now, or will after a reboot."""

    @property
    def regressed(self) -> Sequence[str]: ...

    @property
    def overridden(self) -> Mapping[str, str]:
        """The rules whose fix the scanner accepts and their program does not use, and why."""

    @property
    def fault(self) -> str | None:
        """Harm that the scan itself has met."""


class ProbeResult(Protocol):
    @property
    def harm(self) -> str | None: ...


Ran = TypeVar("Ran", bound=RanScript)
Scan = TypeVar("Scan", bound=ScanResult)
Probes = TypeVar("Probes", bound=ProbeResult)
Probes_co = TypeVar("Probes_co", bound=ProbeResult, covariant=True)


@dataclass(frozen=True)
class Evidence(Generic[Ran, Scan, Probes]):
    fixes: tuple[Fix, ...] = ()
    runs: Mapping[str, Ran] = field(default_factory=dict)  # by rule
    unfinished: Fix | None = None  # it was started, and its end was not seen
    dropped: tuple[str, ...] = ()  # ready fixes that were taken out again, as useless or too costly
    overridden: Mapping[str, str] = field(default_factory=dict)  # also of dropped fixes
    first_harm: str | None = None  # in a batch, the fix after which a probe first failed
    scan: Scan | None = None
    probes: Probes | None = None

    @property
    def script_status(self) -> int:
        """Of the Worker's script. A vendor fix's exit status says little, so it decides nothing."""
        own = (fix.rule_ids[0] for fix in self.fixes if not fix.is_ready)
        return next((self.runs[rule_id].status for rule_id in own if rule_id in self.runs), 0)

    @property
    def harm(self) -> str | None:
        return (
            (self.probes.harm if self.probes else None) or (self.scan and self.scan.fault) or None
        )

    @property
    def objection(self) -> str | None:
        """Why the change may not be kept, whoever wants to keep it."""
        if not (self.scan and self.probes):
            return "has not been checked"
        if self.harm:
            return f"broke the host: {self.harm}"
        if self.scan.effective:
            return None
        if self.scan.overridden:
            return f"is not in force: {next(iter(self.scan.overridden.values()))}"
        return "fixed nothing: the scanner passes no selected rule"

    @property
    def overreach(self) -> str | None:
        """Why only a person may keep the change."""
        runs = (run for key, run in self.runs.items() if key not in self.dropped)
        found = [effect for run in runs for effect in run.overreach]
        by_model = any(fix.source.is_by_model for fix in self.fixes)
        if by_model and self.scan and len(self.scan.regressed) > len(self.scan.effective):
            found.append(f"makes more rules fail than pass ({', '.join(self.scan.regressed[:4])})")
        return "; and it ".join(list(dict.fromkeys(found))[:_MOST_TOLD]) or None


class TrialHost(Protocol[Ran, Scan, Probes_co]):
    async def begin(self) -> None:
        """Note what is wrong already, and take a checkpoint."""

    async def take_out(self, useless: Sequence[str], scripts: Sequence[str]) -> bool:
        """Only these fixes, unless they are entangled with the others."""

    async def start_over(self, useless: Sequence[str]) -> None:
        """Restore the checkpoint, and take a new one."""

    async def run_fix(self, fix: Fix) -> Ran: ...

    async def is_harmed_after(self, run: Ran) -> bool:
        """Quick enough to ask between the fixes of a batch."""

    @property
    def is_beyond_saving(self) -> bool:
        """Tell whether harm has been seen, so that any further fix or scan would prolong it."""

    async def scan(self, so_far: Evidence[Ran, Scan, Any]) -> Scan: ...

    async def probe(self, unloaded: Scan | None) -> Probes_co:
        """With a scan, services first load the settings that it lists as changed."""


class Trial(Generic[Ran, Scan, Probes]):
    """`evidence` holds what is known so far, also when a step has raised."""

    def __init__(self, host: TrialHost[Ran, Scan, Probes], fixes: Sequence[Fix]) -> None:
        self.evidence: Evidence[Ran, Scan, Probes] = Evidence(tuple(fixes))
        self._host = host
        self._fixes = fixes

    async def apply(self) -> None:
        """Where only some fixes work, the rest go, and leave no trace."""
        await self._host.begin()
        while True:
            fixes = [fix for fix in self._fixes if fix.rule_ids[0] not in self.evidence.dropped]
            await self._run_in_turn(fixes)
            if self._host.is_beyond_saving:
                return
            if not all(fix.is_ready for fix in fixes):
                return  # its check may never come, if the script has failed
            useless = [
                fix.rule_ids[0] for fix in fixes if self.evidence.runs[fix.rule_ids[0]].overreach
            ]
            if len(useless) in (0, len(fixes)) or self.evidence.first_harm:
                scan = await self._scan()
                useless = [
                    fix.rule_ids[0] for fix in fixes if fix.rule_ids[0] not in scan.effective
                ]
                if not useless or not scan.effective or scan.fault or self.evidence.first_harm:
                    return
            dropped = (*self.evidence.dropped, *useless)
            staying = [fix for fix in fixes if fix.rule_ids[0] not in useless]
            scripts = {fix.script for fix in fixes} - {fix.script for fix in staying}
            if scripts and await self._host.take_out(useless, sorted(scripts)):
                self._learn(dropped=dropped)
                if {fix.rule_ids[0] for fix in staying} <= set((await self._scan()).effective):
                    return
            await self._host.start_over(useless)
            self._learn(dropped=dropped)

    async def examine(self) -> None:
        """Scan the change, without having any service load it. An outage is noted at once."""
        if not self.evidence.scan:
            await self._scan()
        if self._host.is_beyond_saving:
            self._learn(probes=await self._host.probe(None))

    async def check(self) -> None:
        """Scan the change if that is still to do, and ask the probes anew."""
        if not self.evidence.scan:
            await self._scan()
        unloaded = None if self.evidence.probes else self.evidence.scan
        self._learn(probes=await self._host.probe(unloaded))

    async def _scan(self) -> Scan:
        scan = await self._host.scan(self.evidence)
        self._learn(scan=scan, overridden={**self.evidence.overridden, **scan.overridden})
        return scan

    async def _run_in_turn(self, fixes: Sequence[Fix]) -> None:
        """A probe between the fixes tells which one did the harm, should there be any."""
        done: dict[str, Ran] = {}
        for fix in fixes:
            is_new = fix.script not in done  # one script may have been proved for several rules
            is_watched = is_new and len(fixes) > 1 and not self.evidence.first_harm
            if is_watched:
                self._learn(
                    first_harm=fix.rule_ids[0]
                )  # in advance, in case it cuts the connection
            if is_new:
                self._learn(unfinished=fix)
                done[fix.script] = await self._host.run_fix(fix)
            ran = dict.fromkeys(fix.rule_ids, done[fix.script])
            self._learn(unfinished=None, runs={**self.evidence.runs, **ran})
            if is_watched and not await self._host.is_harmed_after(done[fix.script]):
                self._learn(first_harm=None)
            if self._host.is_beyond_saving:
                break

    def _learn(self, **found: Any) -> None:
        self.evidence = replace(self.evidence, **found)
