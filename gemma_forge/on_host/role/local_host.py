"""What a trial does for the Ansible role, on the host itself and on Python 3.9."""

from __future__ import annotations

import base64
import os
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from gemma_forge.engine.baseline import Baseline
from gemma_forge.engine.trial import Evidence
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.link import Router
from gemma_forge.protocol.messages.changes import (
    ReadDifferences,
    RestoreCheckpoint,
    RestoreFixes,
    RunFix,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.inspection import CheckEnforcement, PendingReload, SettingStatus
from gemma_forge.protocol.messages.probing import (
    FutureFaults,
    LoadConfiguration,
    PredictFaults,
    ReadUnits,
)
from gemma_forge.protocol.messages.session import RunCommands
from gemma_forge.protocol.rule_spec import ExpectedSetting, RuleSpec

FOLDER = "/var/lib/gemma-forge-rollout"
PAUSES = (0, 1, 2)
WARM_UP = (0, *[2] * 30)
_SCAN_SECONDS = 3600

Json = dict[str, Any]


class RolloutError(Exception):
    """A change that this process opened is restored as it ends."""


def oscap(
    helper: Router, setup: Json, words: Sequence[str], outputs: list[str]
) -> dict[str, bytes]:
    """`setup` names the content, the profile and the tailoring."""
    inputs = (
        {"tailoring.xml": base64.b64decode(setup["tailoring"])} if setup.get("tailoring") else {}
    )
    argv = ["oscap", "xccdf", *words, "--skip-validation", "--profile", setup["profile"]]
    argv += [word for name in inputs for word in ("--tailoring-file", name)]
    argv.append(os.path.join(FOLDER, setup["content"]))
    [done] = helper.answer(RunCommands([argv], _SCAN_SECONDS, inputs, outputs))
    if done.status not in (0, 2) or done.files.keys() != set(outputs):
        raise RolloutError(f"oscap failed: {done.stderr[-300:]}")
    return dict(done.files)


def expected_settings(saved: Json) -> dict[str, list[ExpectedSetting]]:
    return {rule: list(map(ExpectedSetting.from_json, each)) for rule, each in saved.items()}


class Ran(NamedTuple):
    status: int
    overreach: Sequence[str]
    unloaded: Sequence[PendingReload]


class Scan(NamedTuple):
    passing: Sequence[str]
    effective: Sequence[str]
    changed_files: Sequence[str]
    overridden: Mapping[str, str]
    regressed: Sequence[str] = ()
    fault: str | None = None


class Probes(NamedTuple):
    harm: str | None


class LocalHost:
    def __init__(self, helper: Router, request: Json, step: Json) -> None:
        self.outage: str | None = None  # how the app has failed since the fixes began
        self._helper = helper
        self._request = request
        self._step = step
        self._app_units = [f"{n.removesuffix('.service')}.service" for n in request["app_units"]]
        self._failing: list[str] = []
        self._baseline = Baseline()

    def find_failing(self, passed_over: Collection[str] = ()) -> list[str]:
        """Return the step's rules that fail before its fixes."""
        rules = (rule for fix in self._step["fixes"] for rule in fix["rules"])
        results = self._results([rule for rule in rules if rule not in passed_over])
        overridden = self._overridden()
        self._failing = [
            r
            for r, result in results.items()
            if result == "fail" or (result == "pass" and r in overridden)
        ]
        return self._failing

    async def begin(self) -> None:
        self._baseline = Baseline(self._helper.answer(ReadUnits()), self._look_ahead())
        self._helper.answer(TakeCheckpoint())

    async def take_out(self, useless: Sequence[str], scripts: Sequence[str]) -> bool:
        return self._helper.answer(RestoreFixes(scripts))

    async def start_over(self, useless: Sequence[str]) -> None:
        self.restore()
        self._helper.answer(TakeCheckpoint())

    async def run_fix(self, fix: Fix) -> Ran:
        entry = next(f for f in self._step["fixes"] if fix.rule_ids[0] in f["rules"])
        spec = RuleSpec.from_json(entry["demand"]) if entry.get("demand") else None
        seconds = float(self._request["fix_seconds"])
        done = self._helper.answer(RunFix(fix.script, fix.source, spec, seconds))
        # Only the places: a line of a file may hold a secret, and Ansible would log it.
        places = (e.where or "?" for e in done.side_effects if e.is_forbidden)
        overreach = [
            f"has a side effect at {p}" for p in places if p not in entry.get("accepted", ())
        ]
        return Ran(done.status, overreach, done.unloaded)

    async def is_harmed_after(self, run: Ran) -> bool:
        return self._has_outage()

    @property
    def is_beyond_saving(self) -> bool:
        return self.outage is not None

    def _has_outage(self) -> bool:
        self.outage = self.outage or self.app_fault(PAUSES)
        return self.is_beyond_saving

    async def scan(self, so_far: Evidence[Ran, Scan, Any]) -> Scan:
        if self._has_outage():
            return Scan((), (), (), {}, fault=self.outage)
        changed = self._helper.answer(ReadDifferences()).files
        results = self._results([rule for rule in self._failing if rule not in so_far.dropped])
        overridden = {r: why for r, why in self._overridden().items() if r in results}
        passing = [r for r, result in results.items() if result == "pass" and r not in overridden]
        pending = [
            r
            for r in self._step["pending_reboot"]
            if results.get(r) == "fail" and r not in overridden
        ]
        return Scan(passing, [*passing, *pending], changed, overridden)

    def _overridden(self) -> dict[str, str]:
        """With the reasons. A plan of the first release says nothing of what its rules want."""
        found = self._helper.answer(
            CheckEnforcement(expected_settings(self._step.get("wanted", {})))
        )
        return {
            rule: one.reason for rule, one in found.items() if one.force == SettingStatus.OVERRIDDEN
        }

    async def probe(self, unloaded: Scan | None) -> Probes:
        if self.outage:
            return Probes(self.outage)
        if unloaded:
            self._helper.answer(LoadConfiguration(unloaded.changed_files))
        for pause in PAUSES:
            time.sleep(pause)
            now = self._helper.answer(ReadUnits())
            found = list(map(str, self._baseline.new_unit_faults(now)))
            if not found:
                break
        later = self._baseline.new_future_faults(self._look_ahead())
        found += [f"{probe}: {fault}" for probe, listed in later.items() for fault in listed]
        found += filter(None, [self.app_fault(PAUSES)])
        return Probes("; ".join(found) or None)

    def _look_ahead(self) -> FutureFaults:
        return self._helper.answer(PredictFaults(self._app_units, self._step.get("open_ports")))

    def restore(self) -> None:
        if left := self._helper.answer(RestoreCheckpoint()):
            raise RolloutError(
                f"It could not be restored whole. Still different: {list(left[:20])!a}."
            )

    def app_fault(self, pauses: Sequence[int]) -> str | None:
        """Say how the app fails, if it does, without the output that Ansible would log."""
        script = {"health.sh": self._request["health_command"].encode()}
        for pause in pauses:
            time.sleep(pause)
            fault = None
            if status := self._helper.answer(RunCommands([["bash", "health.sh"]], 30, script))[
                0
            ].status:
                fault = f"the health command ended with {status}"
            elif self._app_units:
                running = [n for n, u in self._helper.answer(ReadUnits()).items() if u.running]
                down = [name for name in self._app_units if name not in running]
                fault = f"{', '.join(down)} not running" if down else None
            if not fault:
                break
        return fault

    def _results(self, rule_ids: Sequence[str]) -> dict[str, str]:
        step, benchmark = self._step, self._step.get("benchmark", {})
        known = benchmark.get("rules", {})
        own = {step["rule_prefix"] + r: r for r in rule_ids if r not in known}
        disas = {known[r]: r for r in rule_ids if r in known}
        return self._results_by(step, own) | self._results_by(benchmark, disas)

    def _results_by(self, setup: Json, full_ids: Mapping[str, str]) -> dict[str, str]:
        results: dict[str, str] = {}
        if not full_ids:
            return results
        words = ["eval", "--results", "results.xml"]
        words += [word for full_id in full_ids for word in ("--rule", full_id)]
        root = ElementTree.fromstring(
            oscap(self._helper, setup, words, ["results.xml"])["results.xml"]
        )
        for found in root.iterfind("{*}TestResult/{*}rule-result"):
            if (rule_id := full_ids.get(found.get("idref", ""))) and results.get(rule_id) != "fail":
                results[rule_id] = found.findtext("{*}result", "")
        return results
