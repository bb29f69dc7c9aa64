"""otel-tui, which embeds the OpenTelemetry Collector's OTLP receiver."""

import contextlib
import shutil
import socket

import pytest

from tests.support.terminal import on_a_terminal


def showing(*names):
    """Only changed cells are drawn, so blanks do not count."""
    return lambda shown: all(name.replace(" ", "") in shown.replace(" ", "") for name in names)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextlib.contextmanager
def viewing():
    """Yields its URL and its terminal."""
    if not shutil.which("otel-tui"):
        pytest.skip("needs otel-tui on PATH, from conda-forge")
    port = _free_port()
    options = ["--disable-internal-metrics", "--host", "127.0.0.1", "--grpc", _free_port()]
    with on_a_terminal("otel-tui", *options, "--http", port, size=(80, 300)) as terminal:
        terminal.read_until(showing("Traces"))
        yield f"http://127.0.0.1:{port}", terminal
