"""otel-tui, which embeds the OpenTelemetry Collector's OTLP receiver, on a terminal of its own."""

import contextlib
import os
import pty
import re
import select
import shutil
import socket
import subprocess
import termios
import time

import pytest

_ESCAPE = re.compile(rb"\x1b(\[[0-9;?]*[A-Za-z]|\(B)")
PATIENCE = 30


class TraceViewer:
    def __init__(self, terminal, port):
        self.url = f"http://127.0.0.1:{port}"
        self._terminal, self._drawn = terminal, b""

    def press(self, key):
        os.write(self._terminal, key)

    def shows(self, *names):
        """Only changed cells are drawn, so blanks do not count."""
        deadline = time.monotonic() + PATIENCE
        wanted = [name.replace(" ", "").encode() for name in names]
        while not all(name in _ESCAPE.sub(b"", self._drawn).replace(b" ", b"") for name in wanted):
            if time.monotonic() > deadline:
                return False
            if select.select([self._terminal], [], [], 0.1)[0]:
                self._drawn += os.read(self._terminal, 1 << 16)
        return True


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def viewing():
    if not shutil.which("otel-tui"):
        pytest.skip("needs otel-tui on PATH, from conda-forge")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (80, 300))
    port = _free_port()
    command = ["setsid", "--ctty", "otel-tui", "--disable-internal-metrics", "--host", "127.0.0.1"]
    command += ["--http", str(port), "--grpc", str(_free_port())]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams) as process:
        try:
            viewer = TraceViewer(ours, port)
            assert viewer.shows("Traces")
            yield viewer
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
