"""Run oscap for the role, on the host itself, with the content that the plan names."""

from __future__ import annotations

import base64
import os
from collections.abc import Collection, Mapping, Sequence
from xml.etree import ElementTree

from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.rollout_plan import ContentChoice, RolloutPlan
from gemma_forge.on_host.role.request import FOLDER
from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.session import RunCommands
from gemma_forge.protocol.results import Result, Results, combined

_SCAN_SECONDS = 3600
_SCANNED = (0, 2)  # 2: at least one rule fails
_RESULTS, _TAILORING = "results.xml", "tailoring.xml"


def content_path(setup: ContentChoice) -> str:
    """Return the content's full path. DISA's benchmark lies among the role's own files."""
    return os.path.join(FOLDER, setup.content)


async def oscap(
    link: Link, setup: ContentChoice, words: Sequence[str], outputs: Sequence[str]
) -> Mapping[str, bytes]:
    """Run `oscap xccdf` with these words, and return the files that it was to write."""
    argv = ["oscap", "xccdf", *words, "--skip-validation", "--profile", setup.profile]
    inputs = {}
    if setup.tailoring:
        argv += ["--tailoring-file", _TAILORING]
        inputs[_TAILORING] = base64.b64decode(setup.tailoring)
    argv.append(content_path(setup))
    [done] = await link.ask(RunCommands([argv], _SCAN_SECONDS, inputs, outputs))
    if done.status not in _SCANNED or done.files.keys() != set(outputs):
        raise ScanFailedError(f"oscap failed: {done.stderr[-300:].strip()}")
    return done.files


class LocalScanner:
    """The `RuleScanner` of the role's trials."""

    def __init__(
        self, link: Link, plan: RolloutPlan, setup: ContentChoice, pending_reboot: Collection[str]
    ) -> None:
        """`pending_reboot` are the rules that passed on the first host only after a reboot."""
        self._link = link
        self._plan = plan
        self._setup = setup
        self._pending_reboot = pending_reboot
        self._benchmark_ids = plan.benchmark.full_ids if plan.benchmark else {}

    @property
    def content_files(self) -> list[str]:
        files = [content_path(self._setup)]
        if self._plan.benchmark:
            files.append(content_path(self._plan.benchmark.setup))
        return files

    async def scan(self, rule_ids: Sequence[str]) -> Results:
        own = self._content_ids(rule_ids)
        results = await self._evaluate(self._setup, _options("--rule", own), own)
        return {**results, **await self._scan_benchmark(rule_ids)}

    async def scan_all_quick_rules(self) -> Results:
        """Scan the plan's rules that the profile selects here, without those that are slow."""
        quick = [rule.id for rule in self._plan.rules if not rule.is_slow_to_check]
        slow = [rule.id for rule in self._plan.rules if rule.is_slow_to_check]
        skipping = _options("--skip-rule", self._content_ids(slow))
        results = await self._evaluate(self._setup, skipping, self._content_ids(quick))
        return {**results, **await self._scan_benchmark(quick)}

    async def fails_on_live_state_only(self, rule_id: str) -> bool:
        """Answer as the run did for the same script. Only the controller can read OVAL results."""
        return rule_id in self._pending_reboot

    def _content_ids(self, rule_ids: Sequence[str]) -> dict[str, str]:
        """Return our ids of the content's rules among these, by the content's ids."""
        return {self._plan.rule_prefix + r: r for r in rule_ids if r not in self._benchmark_ids}

    async def _scan_benchmark(self, rule_ids: Sequence[str]) -> Results:
        if not self._plan.benchmark:
            return {}
        ids = {self._benchmark_ids[r]: r for r in rule_ids if r in self._benchmark_ids}
        return await self._evaluate(self._plan.benchmark.setup, _options("--rule", ids), ids)

    async def _evaluate(
        self, setup: ContentChoice, options: Sequence[str], wanted: Mapping[str, str]
    ) -> Results:
        """Scan, and return the results of the `wanted` rules, which maps full ids to ours."""
        results: dict[str, Result] = {}
        if not wanted:
            return results
        files = await oscap(
            self._link, setup, ["eval", "--results", _RESULTS, *options], [_RESULTS]
        )
        try:
            document = ElementTree.fromstring(files[_RESULTS])
        except ElementTree.ParseError as error:
            raise ScanFailedError(f"oscap wrote broken XML: {error}") from error
        for element in document.iterfind("{*}TestResult/{*}rule-result"):
            if rule_id := wanted.get(element.get("idref", "")):
                result = Result(element.findtext("{*}result", "").strip().lower())
                results[rule_id] = combined(results.get(rule_id), result)
        return results


def _options(option: str, full_ids: Collection[str]) -> list[str]:
    return [word for full_id in full_ids for word in (option, full_id)]
