import pytest

from gemma_forge.target.helper import identity


def link(name, kind=None, **more):
    own = {"ifname": name, "link_type": "ether", "address": f"of {name}"}
    return own | ({"linkinfo": {"info_kind": kind}} if kind else {}) | more


LOOPBACK = link("lo", link_type="loopback")
BRIDGE, OUTWARD = link("br9", "bridge"), link("host9", "veth", link_netnsid=0)
BONDED = link("eno9", linkinfo={"info_slave_kind": "bond"}, permaddr="its own")


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ([LOOPBACK, link("eno8"), BRIDGE, OUTWARD], ["of eno8"]),
        ([link("bond9", "bond"), BONDED], ["its own"]),
        ([LOOPBACK, BRIDGE, OUTWARD], ["of host9"]),
        ([LOOPBACK, BRIDGE], []),
    ],
)
def test_only_addresses_that_are_not_on_the_hosts_disk_count(links, expected):
    assert identity.hardware_addresses(links) == expected


def test_an_address_that_each_boot_draws_anew_does_not_count(monkeypatch):
    monkeypatch.setattr(identity.state, "text_of", lambda _: "1\n")
    assert identity.hardware_addresses([OUTWARD]) == []
