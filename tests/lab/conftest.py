import os

import pytest

from gemma_forge import lab as embedded
from gemma_forge.on_host.store import taken_back
from tests.support.lab import STIG_CONTENT, Lab


@pytest.fixture(scope="session")
def booted_lab(worker_id):
    if os.geteuid() != 0:
        pytest.skip("the lab needs root")
    with pytest.MonkeyPatch.context() as patch:
        if worker_id != "master":  # each process of `make test` has a lab of its own
            patch.setenv("FORGELAB_INSTANCE", str(6 + int(worker_id.removeprefix("gw"))))
        lab = Lab()
        lab.add_stig_content()
        yield lab
        embedded.down()


@pytest.fixture
def lab(booted_lab, monkeypatch, request):
    """A lived-in lab, named by its settings as any other host would be. No work may be lost."""
    for name, value in booted_lab.environment.items():
        monkeypatch.setenv(name, value)
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("FORGE_CONTENT", STIG_CONTENT)
    yield booted_lab
    booted_lab.root(f"rm -f {taken_back.PATH}")  # an undo leaves it for the role
    losses = booted_lab.losses()
    if losses or booted_lab.differences():
        booted_lab.control("reset")
    assert not losses, "\n".join(losses)


@pytest.fixture
def changed_lab(lab):
    """Reset the lab after the test, which adds accounts, services and network links to it."""
    yield lab
    losses = lab.losses()
    lab.control("reset")
    assert losses == []
