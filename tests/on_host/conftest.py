import shutil
import subprocess

import pytest

from gemma_forge.on_host.tracing.journal import Journal


@pytest.fixture
def always_condensing(monkeypatch):
    """Condense the journal before each step, where a real fix would have to write megabytes."""
    condense = Journal._condense
    monkeypatch.setattr(Journal, "_condense", lambda self, _: condense(self, float("-inf")))


@pytest.fixture
def rockys_python():
    python = shutil.which("python3.9")
    if not python or subprocess.run([python, "-V"], check=False).returncode:
        pytest.skip("there is no python3.9 on PATH")
    return python
