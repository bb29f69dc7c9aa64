"""The state without some kept changes."""

import stat
from itertools import pairwise

import pytest

from gemma_forge.target.helper import history, store
from gemma_forge.target.helper.files import Entry
from gemma_forge.target.helper.snapshot import Runtime, Snapshot


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "flush", lambda: None)
    monkeypatch.setattr(history, "FOLDER", f"{tmp_path}/kept")
    monkeypatch.setattr(history, "_INDEX", f"{tmp_path}/kept.json")


def host(contents, **sysctls):
    tree = {
        path: Entry(stat.S_IFREG if text else stat.S_IFDIR, 0, 0, {}, 0, text, "", False, 0, 0)
        for path, text in contents.items()
    }
    return Snapshot(tree, {}, Runtime({}, {}, sysctls, {}, {}, {}, False))


def keep(*states):
    for before, after in pairwise(states):
        history.set_names([*history.names(), history.add(before, after, "label")])
    return history.names()


def test_changes_to_one_file_are_taken_back_newest_first():
    states = [
        host({"/a": "1"}, s="0"),
        host({"/a": "2", "/b": "1"}, s="1"),
        host({"/a": "3"}, s="1"),
    ]
    names = keep(*states)
    assert history.rewind(states[2], names) == (states[0], [])
    assert history.rewind(states[2], names[1:]) == (states[1], [])
    assert history.rewind(states[2], names[:1])[1] == ["/a"]
    assert history.contents_needed() == {"1", "2"}


def test_an_edit_is_named_but_not_what_programs_generate():
    names = keep(host({"/a": "1", "/ld.so.cache": "1"}), host({"/a": "2", "/ld.so.cache": "2"}))
    assert history.rewind(host({"/a": "mine", "/ld.so.cache": "3"}), names)[1] == ["/a"]


def test_what_someone_added_or_set_since_stays():
    names = keep(host({}, s="0"), host({"/d": "", "/d/fix": "1", "/e": ""}, s="1"))
    now = host({"/d": "", "/d/fix": "1", "/d/mine": "1", "/e": "", "/e/x.pyc": "1"}, s="2")
    assert history.rewind(now, names) == (host({"/d": "", "/d/mine": "1"}, s="2"), [])


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "kept.json").write_text('{"format": 2}')
    with pytest.raises(OSError, match="newer release"):
        history.names()
