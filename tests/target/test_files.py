"""The helper's file checkpoint, on trees of the test's own."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from gemma_forge.target.helper import files, vault
from gemma_forge.target.helper.coverage import Cover, Coverage


@pytest.fixture
def tree(tmp_path):
    """Returns a function that takes a checkpoint, which in turn returns the one that restores."""
    for folder in ("etc/sub", "opt/app/data", "opt/named"):
        Path(folder).mkdir(parents=True)
    covers = {"etc": Cover.WHOLE, "opt": Cover.MIXED, "opt/named": Cover.DATA}
    areas = {f"{tmp_path}/{name}": cover for name, cover in covers.items()}
    reader = files.Reader()
    copies = vault.Vault(f"{tmp_path}/vault")

    def checkpoint():
        before = reader.read(Coverage(areas))
        copies.save(before)

        def restore(**terms):
            copies.restore(before, reader.read(Coverage(areas, **terms), before))
            return files.changed(before, reader.read(Coverage(areas, **terms), before))

        return restore

    return checkpoint


def test_content_modes_links_and_absence_come_back(tree):
    odd = Path(os.fsdecode(b"etc/odd \n\xff name"))
    odd.write_text("odd")
    Path("etc/sub/conf").write_text("old")
    Path("etc/sub/conf").chmod(0o640)
    Path("etc/link").symlink_to("sub/conf")
    restore = tree()

    odd.unlink()
    shutil.rmtree("etc/sub")
    Path("etc/sub").symlink_to("../opt")
    Path("etc/link").unlink()
    Path("etc/link/deep").mkdir(parents=True)
    Path("etc/new").write_text("new")

    assert restore() == []
    assert sorted(os.listdir("etc")) == sorted([odd.name, "link", "sub"])
    assert (odd.read_text(), Path("etc/link").read_text()) == ("odd", "old")
    assert Path("etc/sub/conf").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir("opt")) == ["app", "named"]


def test_new_content_with_the_old_size_and_time_is_a_change(tree):
    conf = Path("etc/conf")
    conf.write_text("yes")
    time.sleep(0.2)  # old enough for the reader to trust what it remembers
    was = conf.stat()
    restore = tree()
    conf.write_text("no!")
    os.utime(conf, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert restore() == []
    assert conf.read_text() == "yes"


def test_another_process_opens_only_the_files_that_changed(tmp_path, monkeypatch):
    for name in ("same", "changed"):
        Path(name).write_text("old")
    time.sleep(0.2)
    coverage = Coverage({str(tmp_path): Cover.WHOLE})
    before = files.Reader().read(coverage)
    Path("changed").write_text("new")
    opened = []
    monkeypatch.setattr(files, "digest", opened.append)
    after = files.Reader().read(coverage, before)
    assert files.changed(before, after) == opened == [f"{tmp_path}/changed"]


def test_an_apps_program_comes_back_and_its_data_stays(tree):
    data = [Path("opt/app", name) for name in ("data/rows", "../named/a.py", "app.sqlite", "held")]
    for path in (*data, Path("opt/app/main.py")):
        path.write_text("old")
    with data[-1].open("a"):
        restore = tree()
    data.append(Path("opt/app/2026/new.log"))
    data[-1].parent.mkdir()
    for path in (*data, Path("opt/app/main.py")):
        path.write_text("new")
    assert restore() == []
    assert Path("opt/app/main.py").read_text() == "old"
    assert [path.read_text() for path in data] == ["new"] * 5


def test_what_the_app_wrote_after_the_fix_had_ended_stays(tree):
    state, orders, program = (Path("opt/app", name) for name in ("state", "orders", "main.py"))
    state.write_text("old")
    program.write_text("old")
    restore = tree()
    Path("opt/app/litter").write_text("the fix's")
    fix_ended = time.time()
    time.sleep(0.05)
    for path in (state, orders, program):
        path.write_text("new")
    assert restore(quiet_since=fix_ended) == []
    assert [path.read_text() for path in (state, orders, program)] == ["new", "new", "old"]
    assert not Path("opt/app/litter").exists()


def test_data_gets_its_mode_back_and_keeps_its_content(tree):
    rows = Path("opt/app/data/rows")
    rows.touch(0o600)
    restore = tree()
    rows.write_text("new")
    rows.chmod(0o666)
    assert restore() == []
    assert (rows.read_text(), rows.stat().st_mode & 0o777) == ("new", 0o600)


def test_chattr_does_not_stop_a_restore(tree):
    Path("etc/sub/conf").write_text("old")
    restore = tree()
    Path("etc/sub/conf").write_text("new")
    if subprocess.run(["chattr", "+i", "etc/sub/conf", "etc/sub"], check=False).returncode:
        pytest.skip("this user or file system cannot make a file immutable")
    assert restore() == []
    assert Path("etc/sub/conf").read_text() == "old"
    Path("etc/sub/conf").unlink()


def test_what_cannot_be_restored_is_named(tree, tmp_path):
    Path("etc/conf").write_text("old")
    restore = tree()
    shutil.rmtree("vault")
    Path("etc/conf").write_text("new")
    assert restore() == [f"{tmp_path}/etc/conf"]


def test_a_checkpoint_is_refused_on_a_full_disk(tree, monkeypatch):
    monkeypatch.setattr(vault, "SPARE_BYTES", 1 << 60)
    with pytest.raises(OSError, match="MB of free space"):
        tree()
