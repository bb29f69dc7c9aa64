"""Run oscap for the role, on the host itself, with the content that the plan names."""

from __future__ import annotations

import base64
import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from xml.etree import ElementTree

from gemma_forge.engine import error_causes
from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.rollout_plan import ContentChoice, RolloutPlan
from gemma_forge.on_host.role.request import FOLDER
from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.offenders import ListOffenders, Offenders
from gemma_forge.protocol.messages.session import RunCommands
from gemma_forge.protocol.results import Result, Results, combined
from gemma_forge.protocol.wording import some

_SCAN_SECONDS = 3600
_MOST_NAMED = 10
_SCANNED = (0, 2)  # 2: at least one rule fails
_RESULTS, _TAILORING = "results.xml", "tailoring.xml"


def content_path(setup: ContentChoice) -> str:
    """Return the content's full path. DISA's benchmark lies among the role's own files."""
    return os.path.join(FOLDER, setup.content)


async def oscap(
    link: Link, setup: ContentChoice, words: Sequence[str], outputs: Sequence[str]
) -> Mapping[str, bytes]:
    """Run `oscap xccdf` with these words, and return the files that it was to write."""
    argv, inputs = _command(setup, words)
    [done] = await link.ask(
        RunCommands([argv], _SCAN_SECONDS, inputs, [*outputs, error_causes.OVAL_FILES])
    )
    if done.status not in _SCANNED or not done.files.keys() >= set(outputs):
        raise ScanFailedError(f"oscap failed: {done.stderr[-300:].strip()}")
    return done.files


def _command(setup: ContentChoice, words: Sequence[str]) -> tuple[list[str], dict[str, bytes]]:
    """Return the command line of `oscap xccdf` with these words, and the files that it reads."""
    argv = ["oscap", "xccdf", *words, "--skip-validation", "--profile", setup.profile]
    inputs = {}
    if setup.tailoring:
        argv += ["--tailoring-file", _TAILORING]
        inputs[_TAILORING] = base64.b64decode(setup.tailoring)
    return [*argv, content_path(setup)], inputs


def results_in(data: bytes) -> dict[str, Result]:
    """Return the results in a scanner's file, by the rules' full ids."""
    try:
        document = ElementTree.fromstring(data)
    except ElementTree.ParseError as error:
        raise ScanFailedError(f"oscap wrote broken XML: {error}") from error
    results: dict[str, Result] = {}
    for element in document.iterfind("{*}TestResult/{*}rule-result"):
        full_id = element.get("idref", "")
        result = Result(element.findtext("{*}result", "").strip().lower())
        results[full_id] = combined(results.get(full_id), result)
    return results


async def causes_of_errors(
    link: Link, setup: ContentChoice, full_ids: Collection[str]
) -> dict[str, ErrorCause]:
    """Scan again the rules whose checks ended in an error, and return the causes by full id."""
    found = {}
    if full_ids:
        words = ["eval", "--results", _RESULTS, error_causes.OPTION, *_options("--rule", full_ids)]
        with contextlib.suppress(ScanFailedError):
            files = await oscap(link, setup, words, [_RESULTS])
            found = await error_causes.find(link, files[_RESULTS], files)
    return {full_id: found.get(full_id, ErrorCause()) for full_id in full_ids}


def error_remarks(causes: Mapping[str, ErrorCause]) -> list[str]:
    """Name the rules that could not be checked, with the lines at fault and the cure.

    The scanner's own message is left out, since it may quote a file and this ends in Ansible's log.
    """
    if not causes:
        return []
    named = some(list(causes), _MOST_NAMED)
    said = [f"Warning: the scanner could not check {len(causes)} of the rules: {named}."]
    if places := tuple(dict.fromkeys(p for cause in causes.values() for p in cause.places)):
        said.append(f"Cause: {ErrorCause(places)}.")
    return said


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

    async def check_errors(self, results: Results) -> dict[str, ErrorCause]:
        """Return by rule why its check ended in an error, for those of the results that did."""
        in_error = [rule_id for rule_id, result in results.items() if result.is_check_error]
        own = self._content_ids(in_error)
        causes = await causes_of_errors(self._link, self._setup, own)
        found = {own[full_id]: cause for full_id, cause in causes.items()}
        return {rule_id: found.get(rule_id, ErrorCause()) for rule_id in in_error}

    async def offenders(self, rule_ids: Sequence[str]) -> Offenders:
        if not (chosen := _options("--rule", self._content_ids(rule_ids))):
            return {}
        words = ["eval", "--results", _RESULTS, error_causes.OPTION, *chosen]
        return await self._link.ask(ListOffenders(*_command(self._setup, words)))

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
        if not wanted:
            return {}
        files = await oscap(
            self._link, setup, ["eval", "--results", _RESULTS, *options], [_RESULTS]
        )
        results = results_in(files[_RESULTS])
        return {wanted[full_id]: one for full_id, one in results.items() if full_id in wanted}


def _options(option: str, full_ids: Collection[str]) -> list[str]:
    return [word for full_id in full_ids for word in (option, full_id)]
