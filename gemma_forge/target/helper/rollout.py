"""The steps of an exported run, for the Ansible role. Each is a process of its own.

`apply` leaves its change open under the watchdog. The role then logs in anew and fetches the
app's URL, and calls `keep` or `restore`.
"""

from __future__ import annotations

import base64
import json
import os
import signal
import sys
import time
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from . import copies, state, store, worsening
from .checkpoint import Checkpoints, renewing
from .claim import Claim
from .operations import Operations

PLAN_FORMAT = 1
_PAUSES = (0, 1, 2)
_WARM_UP = (0, *[2] * 30)
_SCAN_SECONDS = 3600

Json = dict[str, Any]


class RolloutError(Exception):
    """A change that this process opened is restored as it ends."""


class Done(NamedTuple):
    message: str = ""
    left_open: str = ""  # "change" or "reboot"


def serve(claim: Claim, checkpoints: Checkpoints) -> None:
    """The request is in base64, which no release of Ansible takes for anything but text."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    request = json.loads(base64.b64decode(sys.stdin.read()))
    try:
        with renewing(claim):
            done = Step(request, Operations(claim, checkpoints), checkpoints).take()
    except (RolloutError, OSError) as error:
        sys.exit(ascii(str(error))[1:-1])
    print(*done, sep="\n")


class Step:
    def __init__(self, request: Json, host: Operations, checkpoints: Checkpoints) -> None:
        self._request = request
        self._host = host
        self._checkpoints = checkpoints
        with open(os.path.join(os.path.dirname(sys.argv[0]), "plan.json")) as file:
            self._plan = json.load(file)
        if self._plan["format"] != PLAN_FORMAT:
            raise RolloutError("plan.json is from another release than helper.pyz. Export anew.")
        self._step = self._plan["steps"][int(request["step"])]
        self._content = request["content"] or self._plan["content"]
        self._app_units = [f"{n.removesuffix('.service')}.service" for n in request["app_units"]]

    def take(self) -> Done:
        lease, data = float(self._request["lease"]), self._request["app_data"]
        for _ in range(int(lease) + 240):
            if (claim := self._host.claim(lease, data, [self._content]))["standing"] != "settling":
                break
            time.sleep(1)
        if claim["standing"] != "mine":
            raise RolloutError("Another gemma-forge run is working on this host.")
        if self._request["verb"] == "keep":
            return self._keep()
        # A change that no watchdog guards may be weeks old, and a restore would undo those weeks.
        is_recent = claim["watched"] and not claim["unrestored"]
        if self._request["verb"] == "restore" and (is_recent or not claim["change_open"]):
            return self._restore()
        if claim["change_open"]:
            raise RolloutError(f"A change is open. Run `python3 {store.HELPER} restore` or `keep`.")
        if missing := [path for path in data if not os.path.exists(path)]:
            raise RolloutError(f"gemma_forge_app_data names {missing[0]}, which does not exist.")
        return self._apply() if self._step["fixes"] else self._before_reboot()

    def _apply(self) -> Done:
        title = f"Change {self._step['change']}"
        if any(
            fix["change"] == self._step["change"]
            for k in self._kept()
            for fix in k["label"]["fixes"]
        ):
            return Done(f"{title} is in place.")
        rules = [rule for fix in self._step["fixes"] for rule in fix["rules"]]
        if not (failing := [r for r, result in self._scan(rules).items() if result == "fail"]):
            return Done(f"{title} is not needed.")
        if fault := self._app_fault(_PAUSES):
            raise RolloutError(f"The host is unhealthy before any change: {fault}.")
        units, outlook = self._host.units(), self._host.outlook(self._app_units)
        self._host.checkpoint([])
        fixes = [fix for fix in self._step["fixes"] if set(fix["rules"]) & set(failing)]
        for fix in fixes:
            script = base64.b64encode("\n".join(fix["script"]).encode()).decode()
            seconds = float(self._request["fix_seconds"])
            status = self._host.run_fix(script, seconds, fix["vendors"])["status"]
            if status and self._step["by_worker"]:  # as in a run, no other status decides
                raise RolloutError(f"{title}: the script of {fix['rules'][0]} ended with {status}.")
        self._host.load_configuration(self._host.differences()["files"])
        if faults := self._faults(units, outlook):
            raise RolloutError(f"{title} broke the host: {'; '.join(faults)}.")
        passing = [r for r, result in self._scan(failing).items() if result == "pass"]
        if not passing and not set(failing) & set(self._step["pending_reboot"]):
            return Done(f"{title} fixed nothing on this host. {self._restore().message}")
        self._checkpoints.hand_over()
        return Done(f"{title}: {len(passing)} of {len(failing)} rules pass.", "change")

    def _before_reboot(self) -> Done:
        boot = state.boot_id()
        fresh = [
            k["name"] for k in self._kept() if k["label"]["boot"] == boot and k["label"]["fixes"]
        ]
        if not fresh:
            return Done("No reboot is needed.")
        if not self._request["allow_reboot"]:
            return Done("Some fixes wait for a reboot. See gemma_forge_allow_reboot.")
        self._host.checkpoint(fresh)
        return Done("Rebooting under the watchdog.", "reboot")

    def _keep(self) -> Done:
        if store.manifest() != store.OPEN:
            raise RolloutError("The lease ran out, and the watchdog has restored the host.")
        if fault := self._app_fault(_PAUSES if self._step["fixes"] else _WARM_UP):
            raise RolloutError(f"The app fails: {fault}.")
        fixes = [
            {
                "change": self._step["change"],
                "rule_ids": f["rules"],
                "script": "\n".join(f["script"]),
            }
            for f in self._step["fixes"]
        ]
        self._host.keep({"run_id": self._plan["run_id"], "boot": state.boot_id(), "fixes": fixes})
        return Done("It is kept.")

    def _restore(self) -> Done:
        if left := self._host.restore():
            raise RolloutError(f"It could not be restored whole. Still different: {left[:20]!a}.")
        if fault := self._app_fault(_WARM_UP):
            raise RolloutError(f"It is as it was, but unwell: {fault}.")
        notices = map(copies.sentence, self._host.notices(forget=True))
        return Done(" ".join(["It is restored.", *notices]))

    def _kept(self) -> list[Json]:
        return [k for k in self._host.kept() if k["label"]["run_id"] == self._plan["run_id"]]

    def _scan(self, rule_ids: Sequence[str]) -> dict[str, str]:
        full_ids = {self._plan["rule_prefix"] + rule_id: rule_id for rule_id in rule_ids}
        argv = ["oscap", "xccdf", "eval", "--skip-validation", "--results", "results.xml"]
        argv += ["--profile", self._plan["profile"]]
        argv += [word for full_id in full_ids for word in ("--rule", full_id)]
        inputs = {"tailoring.xml": self._plan["tailoring"]} if self._plan["tailoring"] else {}
        argv += [word for name in inputs for word in ("--tailoring-file", name)]
        done = self._host.run([*argv, self._content], _SCAN_SECONDS, inputs, ["results.xml"])
        if done["status"] not in (0, 2):
            raise RolloutError(f"oscap failed: {done['stderr'][-300:]}")
        root = ElementTree.fromstring(
            zlib.decompress(base64.b64decode(done["files"]["results.xml"]))
        )
        results: dict[str, str] = {}
        for found in root.iterfind("{*}TestResult/{*}rule-result"):
            if (rule_id := full_ids.get(found.get("idref", ""))) and results.get(rule_id) != "fail":
                results[rule_id] = found.findtext("{*}result", "")
        return results

    def _faults(self, units: worsening.Units, outlook: Json) -> list[str]:
        for pause in _PAUSES:
            time.sleep(pause)
            if not (faults := worsening.of_units(units, self._host.units())):
                break
        later = worsening.of_outlook(outlook, self._host.outlook(self._app_units))
        return [
            *faults,
            *(f"{probe}: {fault}" for probe, found in later.items() for fault in found),
        ]

    def _app_fault(self, pauses: Sequence[int]) -> str | None:
        """Without the command's output, which Ansible would log."""
        command = base64.b64encode(self._request["health_command"].encode()).decode()
        for pause in pauses:
            time.sleep(pause)
            status = self._host.run(["bash", "health.sh"], 30, {"health.sh": command}, [])["status"]
            fault = worsening.of_app(self._app_units, self._host.units())
            if not (fault := f"the health command ended with {status}" if status else fault):
                break
        return fault
