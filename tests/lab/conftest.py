import os

import pytest

from gemma_forge import lab as embedded
from tests.support.lab import Lab


@pytest.fixture(scope="session")
def booted_lab():
    if os.geteuid() != 0:
        pytest.skip("the lab needs root")
    yield Lab()
    embedded.down()


@pytest.fixture
def lab(booted_lab, monkeypatch):
    """A pristine lab, named by its settings as any other host would be."""
    for name, value in booted_lab.environment.items():
        monkeypatch.setenv(name, value)
    yield booted_lab
    if booted_lab.differences():
        embedded.up(print, pristine=True)
