"""The store's documents: what releases kept is read and written without loss, and atomically."""

import json
import os
import tarfile
from pathlib import Path

import pytest

from gemma_forge.on_host.store import kept_changes, store_dir
from gemma_forge.on_host.store.documents import FixNote
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.undo import split_change
from gemma_forge.protocol.messages.undo import Format1Hints, UndoSelection

RELEASES = Path(__file__).parents[1] / "releases"


@pytest.fixture
def store_of(tmp_path, monkeypatch):
    """Unpack the store that a release left on a host, and return its kept changes' names."""
    home = tmp_path / "var/lib/gemma-forge"
    monkeypatch.setattr(kept_changes, "FOLDER", f"{home}/kept")
    monkeypatch.setattr(kept_changes, "_INDEX", f"{home}/kept.json")
    monkeypatch.setattr(store_dir, "VAULT", f"{home}/vault")
    monkeypatch.setattr(store_dir, "flush", lambda *_: None)

    def unpack(release):
        with tarfile.open(RELEASES / release / "host.tar.gz") as archive:
            stored = [one for one in archive if one.name.startswith("var/lib/gemma-forge/")]
            for member in (one for one in stored if one.isfile()):
                (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
        return kept_changes.names()

    return unpack


def holds_all_of(new, old):
    """Tell whether JSON data has all that the old data had. Objects may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


def test_a_change_of_format_2_loses_nothing_when_it_is_saved_again(store_of):
    names = store_of("291f9d2")
    assert names
    for name in names:
        old = kept_changes.document(name)
        new = kept_changes.document(kept_changes.add(kept_changes.load(name), in_place_of=name))
        assert list(new) == list(old)
        assert holds_all_of(new, old)
        assert kept_changes.summary(name).knows_each_fix


def test_a_note_on_a_fix_keeps_its_stored_keys():
    stored = {"script": "ab", "moved": {"units": ["a.service"]}, "asked": True, "doubts": ["/x"]}
    assert json.dumps(FixNote.from_json(stored).to_json()) == json.dumps(stored)


@pytest.mark.parametrize("hint", ["paths", "staying_paths"])
def test_a_batch_of_format_1_is_divided_by_paths_and_its_rest_claims_no_more(store_of, hint):
    name = max(store_of("abbff4d"), key=lambda n: len(kept_changes.load(n).label.fixes))
    whole = kept_changes.load(name)
    first, *others = paths = [step.path for step in whole.steps]
    assert others
    selection = UndoSelection((0,), Format1Hints(**{hint: (first,)}))

    going, staying, _ = split_change.load({name: selection}, Vault(store_dir.VAULT))[name]

    named, rest = (going, staying) if hint == "paths" else (staying, going)
    assert [step.path for step in named.steps + rest.steps] == paths
    assert (len(named.steps), any(named.delta.values()), rest.delta) == (1, False, whole.delta)
    assert (going.label.fixes, staying.label.fixes) == (
        whole.label.fixes[:1],
        whole.label.fixes[1:],
    )
    successor = kept_changes.add(staying, in_place_of=name)
    assert kept_changes.document(successor)["format"] == store_dir.FORMAT
    assert not kept_changes.summary(successor).knows_each_fix
    assert kept_changes.load(successor).steps == staying.steps


def test_an_atomic_write_that_fails_leaves_the_old_content_and_no_draft(tmp_path, monkeypatch):
    path = tmp_path / "folder" / "index"
    path.parent.mkdir()
    store_dir.write_atomically(str(path), b"old")

    def fail(_):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "fdatasync", fail)
    with pytest.raises(OSError, match="full"):
        store_dir.write_atomically(str(path), b"new")

    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["index"])
