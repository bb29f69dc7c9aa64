"""The scan playbook's step: scan the whole host, and pack the results. It changes nothing."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import replace

from gemma_forge.engine.rollout_plan import PlannedScan
from gemma_forge.on_host.role.local_scanner import (
    LocalScanner,
    causes_of_errors,
    error_remarks,
    oscap,
    results_in,
)
from gemma_forge.on_host.role.request import FOLDER, RoleAnswer, RolloutError
from gemma_forge.on_host.role.session import RoleSession
from gemma_forge.protocol import codec, fetched_scan
from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.fetched_scan import ABOUT, ARF, BENCHMARK_ARF, FIXES, RESULTS, ScanFacts
from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.inspection import CheckEnforcement, ReadRuleLines
from gemma_forge.protocol.messages.offenders import ReadInventory
from gemma_forge.protocol.messages.session import ReadIdentity, RunCommands
from gemma_forge.protocol.messages.undo import ListKept

_EVALUATE = ("eval", "--results", RESULTS, "--results-arf", ARF, "--thin-results")
_LIST_FIXES = ("generate", "fix", "--fix-type", "bash", "--output", FIXES)
_REVIEW_SECONDS = 20
_REVIEW_CHARACTERS = 16_000


async def scan(session: RoleSession) -> RoleAnswer:
    """Leave one zip for Ansible to fetch, and for `gemma-forge import` to read."""
    link, planned, benchmark = session.link, session.plan.scan, session.plan.benchmark
    if not planned:
        raise RolloutError("plan.json is from a release without scan.yml. Export the role anew.")
    if not os.path.isfile(planned.setup.content):
        raise RolloutError(
            f"There is no SCAP content at {planned.setup.content}. See gemma_forge_content."
        )
    members = dict(await oscap(link, planned.setup, _EVALUATE, [RESULTS, ARF]))
    members.update(await oscap(link, planned.setup, _LIST_FIXES, [FIXES]))
    if benchmark:
        members[BENCHMARK_ARF] = (await oscap(link, benchmark.setup, _EVALUATE, [ARF]))[ARF]
    results = results_in(members[RESULTS])
    in_error = [full_id for full_id, result in results.items() if result.is_check_error]
    causes = await causes_of_errors(link, planned.setup, in_error)
    about = json.dumps(codec.to_json(await _facts(session, planned, causes))).encode()
    with zipfile.ZipFile(f"{FOLDER}/scan.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=3) as made:
        for name, data in {ABOUT: about, **members}.items():
            made.writestr(name, data)
    by_rule = {r.removeprefix(session.plan.rule_prefix): cause for r, cause in causes.items()}
    return RoleAnswer(" ".join(["It is scanned.", *error_remarks(by_rule)]))


async def _facts(
    session: RoleSession, planned: PlannedScan, causes: Mapping[str, ErrorCause]
) -> ScanFacts:
    """Read what a run reads beside its scan."""
    link, benchmark = session.link, session.plan.benchmark
    scanner = LocalScanner(link, session.plan, planned.setup, ())
    kept = await link.ask(ListKept())
    unloaded = [one for k in kept for fix in k.label.fixes for one in fix.unloaded]
    return ScanFacts(
        format=fetched_scan.FORMAT,
        target=session.request.target,
        time=session.request.time,
        identity=await link.ask(ReadIdentity()),
        boot=session.claim.boot,
        kept=tuple(replace(one, paths=frozenset()) for one in kept),
        content=planned.setup.content,
        profile=planned.setup.profile,
        tailoring=planned.setup.tailoring,
        tailored=planned.tailored,
        skips_platform=bool(benchmark and benchmark.skips_platform),
        enforcement=await link.ask(
            CheckEnforcement(planned.expected, [*unloaded, *planned.unloaded])
        ),
        files=await link.ask(ReadRuleLines(planned.words_by_place)),
        reviews=await _review_outputs(link, planned.reviews),
        error_causes=causes,
        review_commands=planned.reviews,
        offenders=await scanner.offenders(list(session.holds.exceptions)),
        inventory=await link.ask(ReadInventory()),
    )


async def _review_outputs(link: Link, commands: Mapping[str, str]) -> dict[str, str]:
    """Run the commands whose output a reviewer needs, and return that by STIG ID."""
    argvs = [["bash", "-c", command] for command in commands.values()]
    done = await link.ask(RunCommands(argvs, _REVIEW_SECONDS))
    return {stig_id: one.output[-_REVIEW_CHARACTERS:] for stig_id, one in zip(commands, done)}
