from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from gemma_forge.protocol import codec
from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix
from gemma_forge.protocol.messages.session import Capacity, Completed, Identity, Readiness
from tests.protocol import samples


def test_every_request_and_reply_survives_the_wire():
    assert samples.check_round_trips() > 25


@pytest.mark.python39
def test_every_request_and_reply_survives_the_wire_under_rockys_python():
    code = "from tests.protocol import samples; print(samples.check_round_trips())"
    root = Path(__file__).parents[2]
    checked = subprocess.check_output(["python3.9", "-Bc", code], cwd=root)
    assert int(checked) == len(samples.request_types())


def test_no_two_requests_have_one_name():
    names = [kind.__name__ for kind in samples.request_types()]
    assert len(set(names)) == len(names)


def test_stored_data_may_lack_a_newer_field_and_have_an_older_one():
    stored = {"run_id": "r", "boot": "b", "fixes": [{"change": 1, "rule_ids": ["a"], "script": ""}]}
    label = codec.from_json(ChangeMetadata, stored | {"gone": 1})
    assert label == ChangeMetadata("r", "b", (KeptFix(1, ("a",), ""),))


@dataclass(frozen=True)
class Either:
    one: Capacity | Readiness | None


@pytest.mark.parametrize("one", [Capacity(1, 2), Readiness(1, 2, None), None])
def test_a_union_of_dataclasses_keeps_its_member(one):
    assert samples.sent(Either, Either(one)) == Either(one)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (Capacity, []),
        (Capacity, {"cores": 1}),
        (Capacity, {"cores": "1", "spare_bytes": 1}),
        (Completed, {"status": 0, "files": {"a": "bm90IHpsaWI="}}),
        (Identity, {"host_id": "", "host_name": "", "uptime": -1}),
        (KeptFix, {"change": 1, "rule_ids": "abc", "script": ""}),
        (KeptFix, {"change": 1, "rule_ids": [], "script": "", "unloaded": [["too", "short"]]}),
        (Either, {"one": {"type": "Identity"}}),
    ],
)
def test_data_of_the_wrong_shape_is_refused(kind, data):
    with pytest.raises(codec.DecodeError):
        codec.from_json(kind, data)
