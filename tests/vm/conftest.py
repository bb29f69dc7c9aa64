import os

import pytest

from tests.support.vm import VirtualLab


@pytest.fixture(scope="session")
def booted_vm():
    if os.geteuid() != 0:
        pytest.skip("the lab needs root")
    vm = VirtualLab(os.environ.get("FORGELAB_INSTANCE", "5"))
    yield vm
    vm.control("down")


@pytest.fixture
def named_vm(booted_vm, monkeypatch):
    for name, value in booted_vm.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("FORGE_BOOT_SECONDS", "150")
    return booted_vm


@pytest.fixture
def vm(named_vm):
    """Pristine. It is reset before a test, so that the last one's state can be looked at."""
    if not named_vm.works() or named_vm.differences():
        named_vm.control("reset")
    return named_vm
