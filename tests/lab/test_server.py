"""The lab as a server. Other tests trust its check, so here the check has to fail."""

import re

import pytest

from tests.support.cli import forge

pytestmark = pytest.mark.lab

WORKLOADS = ["portal", "ftp", "passive-ports", "backup", "dump", "deploy", "share"]


@pytest.fixture
def changed_lab(lab):
    """Reset the lab after the test, which installs services and breaks them."""
    yield lab
    lab.control("reset")


def workloads(check, verdict):
    return re.findall(rf"^{verdict} +(\S+)$", check.stdout, re.MULTILINE)


@pytest.mark.slow(minutes=2)
def test_the_check_tries_each_workload_and_names_the_broken_ones(changed_lab):
    assert forge("lab", "up", "--server").status == 0
    whole = forge("lab", "check")
    assert (whole.status, workloads(whole, "ok")) == (0, WORKLOADS)
    assert "orders: steps" in whole.stdout  # the lab is still lived-in

    changed_lab.root("systemctl stop redis-server; usermod -s /sbin/nologin postgres")
    assert forge("lab", "up", "--server").status == 0  # it does not set the server up again
    broken = forge("lab", "check")
    assert (broken.status, workloads(broken, "BROKEN")) == (1, ["portal", "dump"])
