"""Read plan.json of format 1, which the releases abbff4d and 291f9d2 exported.

That format differs from today's in these ways:

- The plan names one run, content, profile and tailoring. A step repeats those that differ.
- A step without fixes is a reboot.
- In place of a fix's source there are flags, which say only how far it is trusted.
- It knows only the fixes' own rules, and has no waivers. So regressions are not looked for.
- Release abbff4d says nothing of what the rules ask for, and has no part for the scan playbook.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gemma_forge.engine.rollout_plan import RolloutPlan
from gemma_forge.protocol import codec
from gemma_forge.protocol.fix import FixSource

FORMAT = 1

_Json = Mapping[str, Any]


def read(old: _Json) -> RolloutPlan:
    """Return the plan as today's export would have written it, as far as the file tells."""
    steps = [{**old, **step} for step in old["steps"]]
    benchmark, scan = old.get("benchmark"), old.get("scan")
    rules = {
        rule_id: _rule(rule_id, step)
        for step in steps
        for fix in step["fixes"]
        for rule_id in fix["rules"]
    }
    today = {
        "format": FORMAT,
        "steps": [_step(step) for step in steps],
        "setups": {step["run_id"]: _setup(step) for step in steps},
        "rule_prefix": old["rule_prefix"],
        "rules": list(rules.values()),
        "watches_other_rules": False,
        "open_ports": old.get("open_ports"),
        "benchmark": _benchmark(benchmark) if benchmark else None,
        "scan": _scan(scan) if scan else None,
    }
    return codec.from_json(RolloutPlan, today)


def _setup(old: _Json) -> _Json:
    tailoring = old.get("tailoring", "")
    return {"content": old["content"], "profile": old["profile"], "tailoring": tailoring}


def _step(old: _Json) -> _Json:
    if not old["fixes"]:
        return {"type": "RebootStep", "run_id": old["run_id"]}
    return {
        "type": "ChangeStep",
        "run_id": old["run_id"],
        "change": old["change"],
        "what": old.get("what", ""),
        "fixes": [_fix(fix, by_worker=old["by_worker"]) for fix in old["fixes"]],
        "pending_reboot": old["pending_reboot"],
        "stay_open": old.get("stay_open", []),
    }


def _fix(old: _Json, *, by_worker: bool) -> _Json:
    if by_worker:
        source = FixSource.MODEL
    elif old["vendors"]:
        source = FixSource.UNREVIEWED if old.get("by_model") else FixSource.VENDOR
    else:
        source = FixSource.PROVED if old.get("by_model") else FixSource.EDITED
    return {
        "rules": old["rules"],
        "source": source.value,
        "script": old["script"],
        "spec": old.get("demand"),
        "accepted": old.get("accepted", []),
    }


def _rule(rule_id: str, step: _Json) -> _Json:
    return {"id": rule_id, "spec": {"wanted": step.get("wanted", {}).get(rule_id, [])}}


def _benchmark(old: _Json) -> _Json:
    return {"setup": _setup(old), "skips_platform": old["skips_platform"], "full_ids": old["rules"]}


def _scan(old: _Json) -> _Json:
    return {
        "setup": _setup(old),
        "tailored": old["tailored"],
        "expected": old["wanted"],
        "unloaded": old["unloaded"],
        "words_by_place": old["places"],
        "reviews": old["reviews"],
    }
