"""The store grows with what a fix has changed, and not with how often it wrote."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest

from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.tracing import journal, journal_file
from gemma_forge.on_host.tracing.steps import Author
from tests.support import accounts
from tests.support.trees import OpenChange, paths, picture, shell

MB = 1 << 20


@pytest.fixture
def change(tmp_path):
    shell("mkdir etc; echo old > etc/shadow-; echo other > etc/other")
    return OpenChange("store", settings=[f"{tmp_path}/etc"])


def set_ages(change, count, way="as_chage_does"):
    """Returns the picture from before."""
    Path("etc/shadow").write_text(accounts.shadow(count))
    before = picture("etc")
    done = change.run(sys.executable, "-ISB", accounts.__file__, way, str(count))
    assert done.status == 0, done.stderr
    assert Path("etc/shadow").read_text() == accounts.shadow(count, count)
    return before


def size_of(folder):
    return sum(os.lstat(path).st_size for path in paths(folder))


@pytest.mark.parametrize("way", accounts.WAYS)
def test_a_file_that_is_written_for_each_account_takes_the_room_of_a_few_copies(
    change, monkeypatch, way
):
    sizes, save = [], Vault.save

    def measuring(*arguments, **terms):
        sizes.append(size_of("store") if len(sizes) % 5 == 0 else 0)
        return save(*arguments, **terms)

    monkeypatch.setattr(Vault, "save", measuring)
    monkeypatch.setattr(journal, "SLACK_BYTES", MB // 4)
    before = set_ages(change, 100, way)  # its versions add up to 1.2 MB

    assert max(sizes) < MB // 2
    assert size_of("store/vault") < 5 * len(accounts.shadow(100))
    assert len([step for step in change.journal.steps() if not step.source]) <= 6
    change.reload()
    assert change.restore() == []
    assert (picture("etc"), change.notices()) == (before, {})


def test_the_journal_keeps_nothing_of_lock_files_or_of_the_settings_it_watched(change):
    change.journal.watch_settings()
    set_ages(change, 100)
    assert change.changed() == ["etc/shadow", "etc/shadow-"]
    assert Path("store/journal").stat().st_size < 2000


def test_a_later_password_and_a_later_account_stay(change):
    set_ages(change, 100)
    theirs = "sed -i '/^user7:/s/x\\+/new/' {0}; echo 'late:y:1:0:5:7:::' >> {0}".format
    Path("expected").write_text(accounts.shadow(100))
    shell(f"{theirs('etc/shadow')}; {theirs('expected')}")

    assert change.restore() == []

    assert Path("etc/shadow").read_text() == Path("expected").read_text()


def write_for_the_fix(change, script, *names):
    for name in names:
        change.journal.open(os.path.abspath(name), with_content=True)
    shell(script)
    for name in names:
        change.journal.close(os.path.abspath(name))


@pytest.mark.usefixtures("always_condensing")
def test_a_line_stays_that_someone_wrote_between_two_writes_of_the_fix(change):
    change.journal.begin(Author.FIX)
    write_for_the_fix(change, "echo one >> etc/other; echo mine > etc/new", "etc/other", "etc/new")
    shell("echo theirs | tee -a etc/other etc/new")
    write_for_the_fix(change, "echo two >> etc/other; rm etc/new", "etc/other", "etc/new")
    change.journal.end()

    assert change.restore() == []

    assert shell("cat etc/other etc/new") == "other\ntheirs\ntheirs\n"


@pytest.mark.usefixtures("always_condensing")
def test_a_write_through_a_name_that_the_fix_made_and_removed_goes_back(change):
    change.fix("ln etc/other etc/name; echo more >> etc/name; rm etc/name")
    assert change.restore() == []
    assert shell("cat etc/other") == "other\n"


def test_one_fix_is_taken_out_and_the_copies_of_the_others_stay(change):
    Path("etc/early").write_text(accounts.shadow(100, 50))  # as a version on the fix's way
    change.fix("echo first > etc/early")
    before = set_ages(change, 100)
    ages = [step for step in change.journal.steps() if step.fix == 2]
    change.fix("echo third >> etc/other")

    restore = FileRestore(change.journal, change.vault, Copies("copies", change.vault))
    assert restore.restore_only(ages)

    assert change.changed() == ["etc/early", "etc/other"]
    assert picture("etc")[0]["shadow"] == before[0]["shadow"]
    assert change.restore() == []
    assert Path("etc/early").read_text() == accounts.shadow(100, 50)


@pytest.mark.usefixtures("always_condensing")
@pytest.mark.parametrize("moment", ["before the rename", "after the rename", "after the deletions"])
def test_the_store_is_enough_for_a_restore_at_each_moment_of_condensing(
    change, monkeypatch, moment
):
    """The power fails in mid-fix: the store stays as it is then, and the fix gets no further."""
    Path("etc/shadow").write_text(accounts.shadow(9))
    before = picture("etc")
    change.journal.begin(Author.FIX)
    for number in range(9):
        Path("next").write_text(accounts.shadow(9, number + 1))
        write_for_the_fix(change, "cat next > etc/shadow", "etc/shadow")
    owner, name = {
        "before the rename": (os, "rename"),
        "after the rename": (Vault, "remove_new"),
        "after the deletions": (journal.Snapshotter, "forget"),
    }[moment]

    def cut_power(*_, **__):
        shutil.copytree("store", "at the cut")
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(owner, name, cut_power)
        change.journal.open(os.path.abspath("etc/shadow"), with_content=True)
    shell("echo theirs >> etc/shadow")

    assert OpenChange("at the cut").restore() == []

    assert shell("tail -1 etc/shadow; sed -i '$d' etc/shadow") == "theirs\n"
    assert picture("etc") == before


def test_a_journal_that_cannot_be_written_anew_stays_a_way_back(change, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(journal_file.JournalFile, "replace", refuse)
    before = set_ages(change, 50)
    change.reload()
    assert (change.restore(), picture("etc")) == ([], before)


def test_a_text_that_is_not_flushed_never_replaces_its_saved_copy():
    Path("conf").write_text("old\n")
    path = str(Path("conf").resolve())
    vault = Vault("vault")
    content = vault.save(path, files.describe(path)).content
    inode = Path(vault.path(content)).stat().st_ino
    assert vault.add_text(b"old\n") == content
    assert Path(vault.path(content)).stat().st_ino == inode
