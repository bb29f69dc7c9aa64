import pytest

from gemma_forge.on_host.tracing.journal import Journal


@pytest.fixture
def always_condensing(monkeypatch):
    """Condense the journal before each step, where a real fix would have to write megabytes."""
    condense = Journal._condense
    monkeypatch.setattr(Journal, "_condense", lambda self, _: condense(self, float("-inf")))
