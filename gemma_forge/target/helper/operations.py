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
from pathlib import Path
from typing import Any

from . import (
    commands,
    confine,
    facts,
    history,
    next_boot,
    next_login,
    next_restart,
    snapshot,
    state,
    store,
    watchdog,
)
from .checkpoint import Checkpoints, Terms
from .claim import Claim
from .worsening import NEXT_RESTART

_SHOWN_CHARACTERS = 16_000


class Operations:
    def __init__(self, claim: Claim, checkpoints: Checkpoints) -> None:
        self._claim = claim
        self._checkpoints = checkpoints
        self._account = os.environ.get("SUDO_USER", "root")
        self.is_cancelled: Callable[[], bool] = bool

    def claim(self, lease: float, app_data: list[str], content: list[str]) -> dict[str, Any]:
        standing = "settling" if state.is_shutting_down() else self._claim.take(lease)
        if standing == "mine":
            self._checkpoints.terms = Terms(lease, self._account, app_data, content)
            store.make_writable()
            state.wait_for_boot()
        manifest = store.manifest()
        return {
            "standing": standing,
            "change_open": manifest is not None,
            "unrestored": manifest == store.UNRESTORED,
            "watched": watchdog.is_running(),
            "boot": state.boot_id(),
        }

    def run(
        self, argv: list[str], seconds: float, inputs: dict[str, str], outputs: list[str]
    ) -> dict[str, Any]:
        """In a folder of its own. The next request, or the end of the connection, cancels it."""
        with store.scratch_folder() as folder:
            for name, data in inputs.items():
                Path(folder, name).write_bytes(base64.b64decode(data))
            result = commands.run(argv, seconds, folder, self.is_cancelled)
            made = [Path(p) for pattern in outputs for p in glob.glob(f"{folder}/{pattern}")]
            return {
                "status": result.status,
                "stdout": result.stdout[-_SHOWN_CHARACTERS:],
                "stderr": result.stderr[-_SHOWN_CHARACTERS:],
                "files": {
                    path.name: base64.b64encode(zlib.compress(path.read_bytes(), 1)).decode()
                    for path in made
                },
            }

    def run_together(self, argvs: list[list[str]], **terms: Any) -> list[dict[str, Any]]:
        waits = [commands.meanwhile(functools.partial(self.run, argv, **terms)) for argv in argvs]
        return [wait() for wait in waits]

    def capacity(self) -> dict[str, int]:
        spare = re.findall(r"MemAvailable:\s+(\d+)", state.text_of("/proc/meminfo"))
        return {"cores": len(os.sched_getaffinity(0)), "spare_bytes": int(spare[0]) << 10}

    def run_fix(self, script: str, seconds: float, vendors: bool) -> dict[str, Any]:
        lease = self._checkpoints.terms.lease
        before = snapshot.etc_signatures()
        # The vendor's fix for nodev would put the guard's mount in fstab, as if a partition.
        guard = contextlib.nullcontext() if vendors else store.read_only()
        with self._checkpoints.changing(), guard:
            result = self.run(confine.command("fix.sh"), seconds, {"fix.sh": script}, [])
            confine.end_survivors()
        touched = sorted({path for path, _ in before ^ snapshot.etc_signatures()})
        try:
            watchdog.arm(lease)
        except OSError as error:
            result |= {"status": result["status"] or 1, "stderr": f"{result['stderr']}\n{error}"}
        return {**result, "touched": touched}

    def inspect(self, what: str, name: str) -> str:
        return facts.inspect(what, name)

    def units(self) -> dict[str, dict[str, bool]]:
        return {
            name: {
                "running": unit.running,
                "failed": unit.state == "failed",
                "wanted": unit.wanted and not unit.skipped,
            }
            for name, unit in state.units().items()
        }

    def outlook(self, app_units: list[str]) -> dict[str, Any]:
        services = next_restart.services(app_units)
        restart = commands.meanwhile(lambda: next_restart.faults(services))
        boot = next_boot.faults()
        login = next_login.faults(self._account, [service["User"] for service in services])
        faults = {NEXT_RESTART: restart(), "next boot": boot, "next week's login": login}
        return {"faults": faults, "starts": next_restart.starts(services, app_units)}

    def load_configuration(self, paths: list[str]) -> None:
        next_restart.load_configuration(paths)

    def has_unrestored_change(self) -> bool:
        return store.manifest() == store.UNRESTORED

    def password_age(self) -> int | None:
        return next_login.password_age(self._account)

    def checkpoint(self, reboot_after: list[str]) -> None:
        self._checkpoints.take(reboot_after)

    def differences(self) -> dict[str, list[str]]:
        return self._checkpoints.differences()

    def edits(self, paths: list[str]) -> list[dict[str, Any]]:
        return self._checkpoints.edits(paths)

    def restore(self) -> list[str]:
        return self._checkpoints.restore()

    def keep(self, label: object) -> None:
        self._checkpoints.keep(label)

    def kept(self) -> list[dict[str, Any]]:
        deltas = {name: history.load(name) for name in history.names()}
        return [
            {"name": name, "label": delta["label"], "paths": history.edited_paths(delta)}
            for name, delta in deltas.items()
        ]

    def take_back(self, names: list[str]) -> dict[str, list[str]]:
        return self._checkpoints.take_back(names)

    def reboot(self) -> None:
        state.read("systemctl", "reboot", "--no-block")
