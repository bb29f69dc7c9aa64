"""What the controller may ask for. Each public method is a request."""

from __future__ import annotations

import base64
import contextlib
import functools
import glob
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gemma_forge.on_host.boot import guard
from gemma_forge.on_host.checkpoint import readiness, watchdog
from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.checkpoint.open_change import SessionConfig
from gemma_forge.on_host.daemons.readings import Readings
from gemma_forge.on_host.inspection import (
    facts,
    in_force,
    rule_lines,
    script_output,
    search,
    site_facts,
)
from gemma_forge.on_host.probes import next_boot, next_login, next_restart, password, service_start
from gemma_forge.on_host.side_effects.watch import Watch
from gemma_forge.on_host.store import copies, kept_changes, store_dir
from gemma_forge.on_host.system import commands, current_boot, files, identity, units
from gemma_forge.on_host.undo import undoing
from gemma_forge.protocol.faults import NEXT_RESTART
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.rule_spec import ExpectedSetting, RuleSpec
from gemma_forge.protocol.undo_obstacles import HeldFix

_SHOWN_CHARACTERS = 16_000


class Requests:
    def __init__(self, claim: Claim, checkpoints: Checkpoints) -> None:
        self._claim = claim
        self._checkpoints = checkpoints
        self._account = os.environ.get("SUDO_USER", "root")
        self._readings = Readings()
        self._libraries = next_restart.Libraries()
        self._proved = service_start.RestartedServices()
        self.is_cancelled: Callable[[], bool] = bool

    def claim(self, lease: float, app_data: list[str], content: list[str]) -> dict[str, Any]:
        access = "settling" if current_boot.is_shutting_down() else self._claim.take(lease)
        if access == "mine":
            self._checkpoints.terms = SessionConfig(lease, self._account, app_data, content)
            guard.lift_deadline()
            current_boot.wait_for_boot()
        return {
            "access": access,
            "change_open": store_dir.manifest() is not None,
            "unrestored": self.has_unrestored_change(),
            "watched": watchdog.is_running(),
            "boot": current_boot.boot_id(),
            "restoring": store_dir.manifest() == store_dir.RESTORING,
            "trial_boot": guard.is_trial_boot(),
        }

    def run(
        self, argv: list[str], seconds: float, inputs: dict[str, str], outputs: list[str]
    ) -> dict[str, Any]:
        """In a folder of its own. The next request, or the end of the connection, cancels it."""
        with store_dir.scratch_folder() as folder:
            for name, data in inputs.items():
                Path(folder, name).write_bytes(base64.b64decode(data))
            result = commands.run(argv, seconds, folder, self.is_cancelled)
            made = [Path(p) for pattern in outputs for p in glob.glob(f"{folder}/{pattern}")]
            packed = {path.name: zlib.compress(path.read_bytes(), 1) for path in made}
        return _reply(result, {name: base64.b64encode(z).decode() for name, z in packed.items()})

    def run_together(self, argvs: list[list[str]], **terms: Any) -> list[dict[str, Any]]:
        waits = [commands.meanwhile(functools.partial(self.run, argv, **terms)) for argv in argvs]
        return [wait() for wait in waits]

    def identity(self) -> dict[str, Any]:
        return identity.read()

    def capacity(self) -> dict[str, int]:
        spare = re.findall(r"MemAvailable:\s+(\d+)", files.text_of("/proc/meminfo"))
        return {"cores": len(os.sched_getaffinity(0)), "spare_bytes": int(spare[0]) << 10}

    def readiness(self, app_data: list[str]) -> dict[str, Any]:
        """Could a checkpoint be taken, and a fix be followed?"""
        return {
            "needed_bytes": readiness.needed_bytes(SessionConfig(app_data=app_data)),
            "free_bytes": store_dir.free_bytes(),
            "fault": readiness.fault(),
        }

    def run_fix(
        self,
        script: str,
        seconds: float,
        source: str,
        demand: dict[str, Any] | None = None,
        beside: dict[str, str] | None = None,
    ) -> dict[str, Any]:
        """With its rule's demand, the reply lists the fix's side effects."""
        change, text, watch = self._checkpoints.change, base64.b64decode(script), None
        is_packaged, by_model = FixSource(source).is_packaged, FixSource(source).is_by_model
        if demand:
            words = text.decode(errors="replace")
            watch = Watch(self._readings, RuleSpec.from_json(demand), words, by_model=by_model)
        with store_dir.scratch_folder() as folder, self._proved.during_a_fix():
            Path(folder, "fix.sh").write_bytes(text)
            for name, secret in (beside or {}).items():
                Path(folder, name).write_text(secret)
            argv = ["bash", "fix.sh"]
            result, before = change.run_fix(argv, seconds, folder, self.is_cancelled, watch)
        moved = change.note_fix(text)
        if not is_packaged:
            result = script_output.screened(result, text, demand["words"] if demand else ())
        try:
            watchdog.arm(self._checkpoints.terms.lease)
        except OSError as error:
            result = result._replace(status=result.status or 1, stderr=f"{result.stderr}\n{error}")
        if not is_packaged:  # those come in batches, and `differences` follows the last one
            with contextlib.suppress(OSError):  # the check will say what is broken
                change.end_fixes()
        touched = [path for path in before if path.startswith("/etc/") and not os.path.isdir(path)]
        reply = {**_reply(result, {}), "touched": touched, "edits": change.edits_of_fix(before)}
        try:
            return reply | (change.side_effects(watch, before, moved) if watch else {})
        except OSError as error:
            unknown = f"leaves a host on which its side effects cannot be read ({error})"
            return reply | {"side_effects": [{"text": unknown, "is_forbidden": True}]}

    def enforcement(
        self, rules: dict[str, list[dict[str, Any]]], unloaded: list[in_force.PendingReload]
    ) -> dict[str, dict[str, str]]:
        wanted = {
            rule_id: list(map(ExpectedSetting.from_json, each)) for rule_id, each in rules.items()
        }
        readings = self._readings.of({one.program for each in wanted.values() for one in each})
        return {r: asdict(found) for r, found in in_force.judge(wanted, readings, unloaded).items()}

    def rule_lines(self, places: dict[str, list[str]]) -> dict[str, dict[str, Any]]:
        return rule_lines.read(places)

    def site_facts(self) -> dict[str, Any]:
        return site_facts.read(self._readings)

    def unpackaged_files(self, app_units: list[str]) -> list[str]:
        return site_facts.unpackaged_files(app_units)

    def unreachable(self, servers: list[tuple[str, int, str]]) -> list[str]:
        return site_facts.unreachable(servers)

    def accepts_password(self, word: str) -> bool:
        return password.is_accepted(self._account, word)

    def inspect(self, what: str, name: str) -> str:
        return facts.inspect(what, name)

    def search(self, path: str, words: str) -> list[dict[str, Any]]:
        return search.lines(path, words)

    def units(self) -> dict[str, dict[str, bool]]:
        return {
            name: {
                # A job stays active after its package is gone, with no process and no file.
                "running": unit.running and bool(unit.pid or unit.has_file),
                "failed": unit.state == "failed",
                "starting": unit.is_starting,
                "restarting": unit.restarting,
                "wanted": unit.wanted and not unit.skipped,
            }
            for name, unit in units.read().items()
        }

    def outlook(self, app_units: list[str], open_ports: list[str] | None = None) -> dict[str, Any]:
        """Predict what would fail at the next restart, boot or login.

        Only a run that has claimed the host has systemd read changed unit files first.
        """
        if self._claim.held and units.needs_reload():
            units.reload()
        services = next_restart.services(app_units)
        restart = commands.meanwhile(lambda: next_restart.faults(services, self._libraries))
        boot = next_boot.faults(open_ports)
        login = next_login.faults(self._account, [service["User"] for service in services])
        faults = {NEXT_RESTART: restart(), "next boot": boot, "next week's login": login}
        digests = service_start.digests(services, app_units)
        return {"faults": faults, "starts": digests, "proved": self._proved.among(services)}

    def load_configuration(self, paths: list[str]) -> None:
        next_restart.load_configuration(paths)

    def start_anew(self, unit: str) -> bool:
        """False if the unit is gone, or if no boot would start it any more."""
        commands.run(["systemctl", "reset-failed", "--", unit])
        if is_wanted := any(name == unit and one.wanted for name, one in units.read().items()):
            # What it requires may have used up its starts, and would then not fail as at the boot.
            [links] = units.show("Requires,BindsTo", [unit])
            if needed := " ".join(links.values()).split():
                commands.run(["systemctl", "reset-failed", "--", *needed])
            commands.run(["systemctl", "restart", "--", unit])
        return is_wanted

    def has_unrestored_change(self) -> bool:
        """A checkpoint of format 1 has no journal, and only its own helper can restore it."""
        manifest = store_dir.manifest()
        return manifest == store_dir.UNRESTORED or bool(
            manifest and not os.path.exists(store_dir.JOURNAL)
        )

    def password_age(self) -> int | None:
        return next_login.password_age(self._account)

    def checkpoint(self, reboot_after: list[str]) -> None:
        self._checkpoints.take(reboot_after)

    def differences(self) -> dict[str, list[str]]:
        return self._checkpoints.change.differences()

    def edits(self, paths: list[str]) -> list[dict[str, Any]]:
        return self._checkpoints.change.edits(paths)

    def take_out(self, scripts: list[str]) -> bool:
        return self._checkpoints.change.take_out(scripts)

    def restore(self) -> list[str]:
        return self._checkpoints.restore()

    def keep(self, labels: list[dict[str, Any]]) -> None:
        self._checkpoints.keep(labels)

    def kept(self) -> list[dict[str, Any]]:
        changes = {name: kept_changes.load(name) for name in kept_changes.names()}
        return [
            {
                "name": name,
                "label": change.label,
                "paths": kept_changes.edited_paths(change),
                "knows_each_fix": change.by_fix is not None,
            }
            for name, change in changes.items()
        ]

    def preview_undo(
        self,
        shares: dict[str, dict[str, Any]],
        held: list[list[Any]],
        app_data: list[str],
        content: list[str],
    ) -> dict[str, Any]:
        """Tell what `take_back` would do, and what is in its way. It needs no claim."""
        if store_dir.manifest():
            raise OSError("a run has a change open, so what an undo would do is not known yet")
        covered = SessionConfig(app_data=app_data, content=content).coverage()
        return undoing.preview(shares, list(map(HeldFix._make, held)), covered)

    def take_back(self, shares: dict[str, dict[str, Any]]) -> dict[str, list[str]]:
        return self._checkpoints.change.take_back(shares)

    def notices(self, forget: bool) -> list[dict[str, object]]:
        return copies.untold(store_dir.COPIES, forget=forget)

    def guard_boot(self, seconds: int) -> str | None:
        """Returns why the next boot cannot be guarded, if so."""
        return guard.arm(seconds, self._checkpoints.change.earlier_boot_files())

    def fall_back(self) -> None:
        self._checkpoints.fall_back()

    def reboot(self) -> None:
        commands.output("systemctl", "reboot", "--no-block")


def _reply(result: commands.Finished, files: dict[str, str]) -> dict[str, Any]:
    return {
        "status": result.status,
        "stdout": result.stdout[-_SHOWN_CHARACTERS:],
        "stderr": result.stderr[-_SHOWN_CHARACTERS:],
        "files": files,
    }
