import asyncio

import pytest

from tests.support.runs import eventful_run

STIG_IDS = {"ssh": ["RHEL-09-255045"], "motd": ["RHEL-09-211020"], "disk": ["RHEL-09-231010"]}


@pytest.fixture
def world(server):
    """A recorded run: `ssh` and `motd` are fixed, and `disk` is open."""
    return asyncio.run(eventful_run(server, stig_ids=STIG_IDS))
