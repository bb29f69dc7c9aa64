"""A twin's mounts get the restrictions that a boot with the twin's own fstab would give them."""

import pytest

from gemma_forge.on_host.system.mounts import Mount, parse_fstab
from gemma_forge.on_host.twin.layers import flags_at_boot


@pytest.mark.parametrize(
    ("mounted", "hosts", "twins", "flags"),
    [
        ("rw,noexec", "noexec", "noexec", {"noexec"}),
        ("rw", "defaults", "noexec", {"noexec"}),
        ("rw,nosuid,noexec", "nosuid,noexec", "nosuid", {"nosuid"}),
        ("rw,noexec", "defaults", "defaults", {"noexec"}),
    ],
    ids=["untouched", "a fix adds one", "an undo removes one", "one that fstab never had"],
)
def test_the_flags_follow_the_twins_fstab(mounted, hosts, twins, flags):
    mount = Mount("/tmp", "tmpfs", tuple(mounted.split(",")), ("rw",))
    tables = (parse_fstab(f"tmpfs /tmp tmpfs {options} 0 0") for options in (hosts, twins))
    assert flags_at_boot(mount, *tables) == flags
