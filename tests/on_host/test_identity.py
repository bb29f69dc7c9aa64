import json

import pytest

from gemma_forge.on_host.system import identity, network

LINKS = {
    "lo": {"link_type": "loopback"},
    "card": {},
    "bonded card": {"permaddr": "its own"},
    "random card": {},
    "bridge": {},
    "outward": {"link_netnsid": 0},
}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["lo", "card", "bridge", "outward"], ["of card"]),
        (["bonded card", "random card"], ["its own"]),
        (["lo", "bridge", "outward"], ["of outward"]),
        (["lo", "bridge"], []),
    ],
)
def test_only_lasting_addresses_from_outside_the_host_count(tmp_path, monkeypatch, names, expected):
    monkeypatch.setattr(identity, "_NET", str(tmp_path))
    for name in (name for name in names if "card" in name):
        (tmp_path / name / "device").mkdir(parents=True)
        (tmp_path / name / "addr_assign_type").write_text("1\n" if "random" in name else "0\n")
    links = [{"ifname": n, "link_type": "ether", "address": f"of {n}"} | LINKS[n] for n in names]
    devices = network.parse_devices(json.dumps([{"flags": []} | link for link in links]))
    assert identity.hardware_addresses(devices) == expected
