"""The probe of the next boot compares fstab with the mounts by their real paths."""

import pytest

from gemma_forge.on_host.probes import next_boot
from gemma_forge.on_host.system import mounts

MOUNTED = r"""62 1 253:0 / / rw,relatime shared:1 - xfs /dev/vda1 rw,seclabel
90 62 252:17 / /srv/my\040data rw,nodev shared:2 - xfs /dev/vdb1 rw,seclabel,attr2
"""


@pytest.mark.parametrize(
    ("fstab", "faults"),
    [
        (r"/dev/null /srv/my\040data/ xfs nodev,attr2 0 0", []),
        (r"/dev/null /srv/my\040data xfs ro 0 0", ["fstab makes /srv/my data read-only"]),
        ("sshfs#me@files:/ /backup fuse noauto 0 0", ["/srv/my data is mounted, but not in fstab"]),
    ],
)
def test_a_mount_point_with_a_space(monkeypatch, fstab, faults):
    monkeypatch.setattr(mounts, "table", lambda: mounts.parse_mountinfo(MOUNTED))
    monkeypatch.setattr(mounts, "fstab", lambda: mounts.parse_fstab(fstab))
    assert list(next_boot._mount_faults()) == faults
