"""Answer the controller's requests: JSON objects on standard input, each after its length."""

from __future__ import annotations

import base64
import glob
import json
import os
import signal
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

from . import commands, facts, files, state
from .checkpoint import Checkpoints
from .coverage import Coverage

HEADER_BYTES = 12
_STDIN = 0
_SHOWN_CHARACTERS = 16_000


class Operations:
    """Each public method is a request."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints

    def claim(self) -> dict[str, bool]:
        mine = self._checkpoints.claim()
        return {"busy": not mine, "change_open": self._checkpoints.is_open()}

    def run(
        self, argv: list[str], seconds: float, inputs: dict[str, str], outputs: list[str]
    ) -> dict[str, Any]:
        """In a folder of its own. The next request, or the end of the connection, cancels it."""
        with tempfile.TemporaryDirectory(dir="/run", prefix="gemma-forge-") as folder:
            for name, data in inputs.items():
                Path(folder, name).write_bytes(base64.b64decode(data))
            result = commands.run(argv, seconds, folder, cancel_fd=_STDIN)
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

    def run_fix(self, script: str, seconds: float) -> dict[str, Any]:
        if not self._checkpoints.is_open():
            raise OSError("a fix runs only under a checkpoint")
        before = _etc_signatures()
        result = self.run(["bash", "fix.sh"], seconds, {"fix.sh": script}, [])
        touched = {path for path, _ in before ^ _etc_signatures() if not os.path.isdir(path)}
        return {**result, "touched": sorted(touched)}

    def inspect(self, what: str, name: str) -> str:
        return facts.inspect(what, name)

    def units(self) -> dict[str, dict[str, bool]]:
        return {
            name: {"running": unit.running, "failed": unit.state == "failed", "wanted": unit.wanted}
            for name, unit in state.units().items()
        }

    def checkpoint(self) -> None:
        self._checkpoints.take()

    def differences(self) -> dict[str, list[str]]:
        return self._checkpoints.differences()

    def restore(self) -> list[str]:
        return self._checkpoints.restore() if self._checkpoints.is_open() else []

    def release(self) -> None:
        self._checkpoints.release()


def _etc_signatures() -> set[tuple[str, tuple[int, int]]]:
    return {(path, files.signature(info)) for path, info in files.walk("/etc", Coverage())}


def _read(size: int) -> bytes:
    """Unbuffered, so that a waiting request is always visible on the descriptor."""
    data = b""
    while len(data) < size:
        if not (block := os.read(_STDIN, size - len(data))):
            raise EOFError
        data += block
    return data


def serve(operations: Operations) -> None:
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # a handler, unlike SIG_IGN, is not inherited
    while True:
        request = json.loads(_read(int(_read(HEADER_BYTES))))
        try:
            reply = {"result": getattr(operations, request["op"])(**request["arguments"])}
        except Exception as error:  # noqa: BLE001  this process is the way back, so it must live
            reply = {"error": str(error) if isinstance(error, OSError) else repr(error)}
        body = json.dumps({"id": request["id"], **reply}).encode()
        sys.stdout.buffer.write(b"%*d%s" % (HEADER_BYTES, len(body), body))
        sys.stdout.buffer.flush()
