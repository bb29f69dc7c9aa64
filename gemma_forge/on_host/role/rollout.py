"""The Ansible role's steps. They run on the host, on Python 3.9, each as a process of its own.

`apply` makes a trial, and leaves its change open under the watchdog. The role then logs in anew and
fetches the app's URL, and calls `keep` or `restore`. For a reboot, `apply` arms the boot guard,
and the role calls `booted` as soon as it can log in again.
"""

from __future__ import annotations

import asyncio
import base64
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from gemma_forge.engine.trial import Evidence, Trial
from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints, renewing
from gemma_forge.on_host.handlers import routes
from gemma_forge.on_host.role import role_scan
from gemma_forge.on_host.role.local_host import (
    FOLDER,
    PAUSES,
    WARM_UP,
    Json,
    LocalHost,
    Probes,
    Ran,
    RolloutError,
    Scan,
)
from gemma_forge.on_host.store import copies, store_dir
from gemma_forge.on_host.system import current_boot
from gemma_forge.protocol import codec
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.link import Router
from gemma_forge.protocol.messages.boot import GuardBoot
from gemma_forge.protocol.messages.changes import (
    ChangeMetadata,
    ForgetNotices,
    KeepChange,
    ListNotices,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.session import ClaimHost
from gemma_forge.protocol.messages.undo import ListKept

PLAN_FORMAT = 1
_APPLIED = f"{FOLDER}/applied.json"  # from `apply` to `keep`
_AFTER_REBOOT = "The host did not work after the reboot"


class Done(NamedTuple):
    message: str = ""
    left_open: str = ""  # "change" or "reboot"; with --check, "needed"


def serve(claim: Claim, checkpoints: Checkpoints) -> None:
    """The request is in base64, which no release of Ansible takes for anything but text."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    request = json.loads(base64.b64decode(sys.stdin.read()))
    try:
        with renewing(claim):
            done = RoleStep(request, routes.router(claim, checkpoints), checkpoints).take()
    except (RolloutError, OSError) as error:
        sys.exit(ascii(str(error))[1:-1])
    print(*done, sep="\n")


def _obstacles(evidence: Evidence[Ran, Scan, Probes]) -> Iterator[tuple[str, str]]:
    for key, run in evidence.runs.items():
        yield from ((key, why) for why in run.overreach[:1])
    yield from ((rule, f"is not in force ({why})") for rule, why in evidence.overridden.items())


def _fix(entry: Json, rule_ids: list[str], by_worker: bool) -> Fix:
    """Read a fix of plan.json, whose flags say only how far its source is trusted."""
    if by_worker:
        source = FixSource.MODEL
    elif entry["vendors"]:
        source = FixSource.UNREVIEWED if entry.get("by_model") else FixSource.VENDOR
    else:
        source = FixSource.PROVED if entry.get("by_model") else FixSource.EDITED
    return Fix(tuple(rule_ids), "\n".join(entry["script"]), source)


class RoleStep:
    def __init__(self, request: Json, helper: Router, checkpoints: Checkpoints) -> None:
        self._request = request
        self._helper = helper
        self._checkpoints = checkpoints
        with open(os.path.join(os.path.dirname(sys.argv[0]), "plan.json")) as file:
            plan = json.load(file)
        if plan["format"] != PLAN_FORMAT:
            raise RolloutError("plan.json is from another release than helper.pyz. Export anew.")
        self._run_ids = {step.get("run_id", plan["run_id"]) for step in plan["steps"]}
        # A step names its run, content, profile and tailoring only where they are not the plan's.
        self._step = {**plan, **plan["steps"][int(request["step"])]}
        self._step["content"] = request["content"] or self._step["content"]
        self._host = LocalHost(helper, request, self._step)

    def take(self) -> Done:
        lease, data = float(self._request["lease"]), self._request["app_data"]
        for _ in range(int(lease) + 240):
            claim = vars(self._helper.answer(ClaimHost(lease, data, [self._step["content"]])))
            if claim["access"] != "settling":
                break
            time.sleep(1)
        if claim["access"] != "mine":
            raise RolloutError("Another gemma-forge run is working on this host.")
        if self._request["verb"] in ("scan", "check"):
            if claim["change_open"]:
                raise RolloutError("A change is open on this host. Wait until it is settled.")
            if self._request["verb"] == "scan":
                return Done(role_scan.scan(self._helper, self._request, self._step))
            return self._check()
        if self._request["verb"] == "booted":
            return self._booted(claim)
        if self._request["verb"] == "keep":
            return self._keep(claim)
        # A change that no watchdog guards may be weeks old, and a restore would undo those weeks.
        is_recent = claim["watched"] and not claim["unrestored"]
        if self._request["verb"] == "restore" and (is_recent or not claim["change_open"]):
            is_on_trial = claim["trial_boot"] and claim["change_open"] and not claim["restoring"]
            return self._fall_back() if is_on_trial else self._restore()
        if claim["change_open"]:
            raise RolloutError(
                f"A change is open. Run `python3 {store_dir.HELPER} restore` or `keep`."
            )
        if missing := [path for path in data if not os.path.exists(path)]:
            raise RolloutError(f"gemma_forge_app_data names {missing[0]}, which does not exist.")
        return asyncio.run(self._apply()) if self._step["fixes"] else self._before_reboot()

    @property
    def _title(self) -> str:
        of_run = f" of run {self._step['run_id']}" if len(self._run_ids) > 1 else ""
        return f"Change {self._step['change']}{of_run}"

    def _to_fix(self) -> tuple[list[str], Done]:
        """The step's rules that fail here, and what to say if there are none."""
        step = self._step
        labels = [
            label
            for label in (k["label"] for k in self._kept())
            if label["run_id"] == step["run_id"]
            and any(fix["change"] == step["change"] for fix in label["fixes"])
        ]
        if not labels:
            return self._host.find_failing(), Done(f"{self._title} is not needed.")
        # These fail although their fix is in place, so they have not drifted.
        waiting = step["pending_reboot"] if labels[-1]["boot"] == current_boot.boot_id() else []
        failing = self._host.find_failing([*waiting, *step.get("stay_open", ())])
        return failing, Done(f"{self._title} is in place.")

    def _check(self) -> Done:
        if not self._step["fixes"]:
            return Done(
                "A reboot comes here, if fixes need it and gemma_forge_allow_reboot is set."
            )
        failing, otherwise = self._to_fix()
        return (
            Done(f"{self._title} would fix {', '.join(failing)}.", "needed")
            if failing
            else otherwise
        )

    async def _apply(self) -> Done:
        step, title = self._step, self._title
        failing, otherwise = self._to_fix()
        if not failing:
            return otherwise
        if fault := self._host.app_fault(PAUSES):
            raise RolloutError(f"The host is unhealthy before any change: {fault}.")
        entries = {rule: fix for fix in step["fixes"] for rule in fix["rules"] if rule in failing}
        groups = [list(entries)] if step["by_worker"] else [[rule] for rule in entries]
        candidates = [_fix(entries[rules[0]], rules, step["by_worker"]) for rules in groups]
        trial = Trial(self._host, candidates)
        await trial.apply()
        if status := trial.evidence.script_status:
            raise RolloutError(f"{title}: the script of {failing[0]} ended with {status}.")
        await trial.check()
        evidence = trial.evidence
        if evidence.harm:
            culprit = f", from the fix of {evidence.first_harm} on" if evidence.first_harm else ""
            raise RolloutError(f"{title} broke the host{culprit}: {evidence.harm}.")
        left_out = "".join(
            f" Left out: {rule}, whose fix {why}." for rule, why in _obstacles(evidence)
        )
        if evidence.objection or evidence.overreach or not evidence.scan:
            return Done(f"{title} fixed nothing on this host.{left_out} {self._restore().message}")
        applied = {
            fix.script: {
                "rule_ids": entries[fix.rule_ids[0]]["rules"],
                "script": fix.script,
                "source": fix.source.value,
                "unloaded": evidence.runs[fix.rule_ids[0]].unloaded,
            }
            for fix in candidates
            if fix.rule_ids[0] not in evidence.dropped
        }
        with open(_APPLIED, "w") as file:
            json.dump(list(applied.values()), file)
        self._checkpoints.hand_over()
        return Done(
            f"{title}: {len(evidence.scan.passing)} of {len(failing)} rules pass.{left_out}",
            "change",
        )

    def _before_reboot(self) -> Done:
        boot = current_boot.boot_id()
        fresh = [
            k["name"] for k in self._kept() if k["label"]["boot"] == boot and k["label"]["fixes"]
        ]
        if not fresh:
            return Done("No reboot is needed.")
        if not self._request["allow_reboot"]:
            return Done("Some fixes wait for a reboot. See gemma_forge_allow_reboot.")
        self._helper.answer(TakeCheckpoint(fresh))
        if why := self._helper.answer(GuardBoot(int(self._request["boot_seconds"]))):
            return Done(
                f"Warning: the boot guard cannot be armed: {ascii(why)[1:-1]}. If the host does "
                "not boot, it needs a person at its console. Rebooting under the watchdog alone.",
                "reboot",
            )
        return Done("Rebooting under the boot guard and the watchdog.", "reboot")

    def _booted(self, claim: Json) -> Done:
        """Wait for the app after a reboot. Taking the claim has lifted the trial's deadline."""
        self._require_open_change(claim)
        if fault := self._host.app_fault(WARM_UP):
            raise RolloutError(f"{_AFTER_REBOOT}: {fault}.")
        return Done("The host is back.")

    def _require_open_change(self, claim: Json) -> None:
        """Raise if the guard or the watchdog has given the verdict already."""
        if claim["change_open"] and not (claim["restoring"] or claim["unrestored"]):
            return
        if self._step["fixes"]:
            raise RolloutError("The lease ran out, and the watchdog has restored the host.")
        if claim["restoring"]:
            raise RolloutError(
                f"{_AFTER_REBOOT}: it could not be reached, and came back on its last good boot "
                "entry."
            )
        raise RolloutError(
            f"{_AFTER_REBOOT}: it could not be reached until its watchdog had acted."
        )

    def _fall_back(self) -> Done:
        """Leave a trial boot, whose kernel may keep what the fixes did. The role then reboots."""
        self._checkpoints.prepare_good_boot()
        return Done("It has fallen back to its last good boot entry.", "reboot")

    def _keep(self, claim: Json) -> Done:
        self._require_open_change(claim)
        if fault := self._host.app_fault(PAUSES):
            raise RolloutError(f"The app fails: {fault}.")
        fixes = []
        if self._step["fixes"]:
            with open(_APPLIED) as file:
                fixes = [{"change": self._step["change"], **fix} for fix in json.load(file)]
        label = {"run_id": self._step["run_id"], "boot": current_boot.boot_id(), "fixes": fixes}
        self._helper.answer(KeepChange([codec.from_json(ChangeMetadata, label)]))
        return Done("It is kept.")

    def _restore(self) -> Done:
        self._host.restore()
        if fault := self._host.app_fault(WARM_UP):
            raise RolloutError(f"The change was restored, but the app still fails: {fault}.")
        notices = [copies.sentence(one) for one in self._helper.answer(ListNotices())]
        self._helper.answer(ForgetNotices())
        return Done(" ".join(["It is restored.", *notices]))

    def _kept(self) -> list[Json]:
        return [
            codec.to_json(k)
            for k in self._helper.answer(ListKept())
            if k.label.run_id in self._run_ids
        ]
