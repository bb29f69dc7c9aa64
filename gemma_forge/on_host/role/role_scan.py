"""The scan playbook's step. It runs on the host, on Python 3.9, and changes nothing there."""

from __future__ import annotations

import json
import os
import zipfile

from gemma_forge.on_host.role.local_host import FOLDER, Json, RolloutError, expected_settings, oscap
from gemma_forge.on_host.system import commands, current_boot
from gemma_forge.protocol import codec
from gemma_forge.protocol.fetched_scan import ABOUT, ARF, BENCHMARK_ARF, FIXES, FORMAT, RESULTS
from gemma_forge.protocol.link import Router
from gemma_forge.protocol.messages.inspection import CheckEnforcement, ReadRuleLines
from gemma_forge.protocol.messages.session import ReadIdentity
from gemma_forge.protocol.messages.undo import ListKept

_EVIDENCE = ["eval", "--results", RESULTS, "--results-arf", ARF, "--thin-results"]


def scan(helper: Router, request: Json, plan: Json) -> str:
    """Leaves one zip for Ansible to fetch and for `gemma-forge import` to read."""
    wishes = plan["scan"]
    setup = {**wishes, "content": request["content"] or wishes["content"]}
    if not os.path.isfile(setup["content"]):
        raise RolloutError(
            f"There is no SCAP content at {setup['content']}. See gemma_forge_content."
        )
    files = oscap(helper, setup, _EVIDENCE, [RESULTS, ARF])
    files |= oscap(
        helper, setup, ["generate", "fix", "--fix-type", "bash", "--output", FIXES], [FIXES]
    )
    if benchmark := plan.get("benchmark"):
        files[BENCHMARK_ARF] = oscap(helper, benchmark, _EVIDENCE, [ARF])[ARF]
    outputs = (commands.run(["bash", "-c", one], 20) for one in wishes["reviews"].values())
    kept = [codec.to_json(one) for one in helper.answer(ListKept())]
    unloaded = [one for k in kept for fix in k["label"]["fixes"] for one in fix.get("unloaded", ())]
    expected = expected_settings(wishes["wanted"])
    in_force = helper.answer(CheckEnforcement(expected, [*unloaded, *wishes["unloaded"]]))
    lines = helper.answer(ReadRuleLines(wishes["places"]))
    about = {
        "format": FORMAT,
        "target": request["target"],
        "time": request["time"],
        "identity": codec.to_json(helper.answer(ReadIdentity())),
        "boot": current_boot.boot_id(),
        "kept": [{**one, "paths": []} for one in kept],
        **{key: setup[key] for key in ("content", "profile", "tailoring", "tailored")},
        "skips_platform": bool(benchmark and benchmark["skips_platform"]),
        "enforcement": {rule: codec.to_json(one) for rule, one in in_force.items()},
        "files": {path: codec.to_json(one) for path, one in lines.items()},
        "reviews": {
            stig_id: f"{done.stdout.strip()}\n{done.stderr.strip()}".strip()[-16_000:]
            for stig_id, done in zip(wishes["reviews"], outputs)
        },
    }
    with zipfile.ZipFile(f"{FOLDER}/scan.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=3) as made:
        for name, data in {ABOUT: json.dumps(about).encode(), **files}.items():
            made.writestr(name, data)
    return "It is scanned."
