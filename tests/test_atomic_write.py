import errno
import stat
from pathlib import Path

import pytest

from gemma_forge.atomic_write import replace_file


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_is_private_and_an_old_one_keeps_its_mode_and_its_link():
    file, link = Path("file"), Path("link")
    replace_file(file, b"first")
    assert mode_of(file) == 0o600

    file.chmod(0o640)
    link.symlink_to(file)
    replace_file(link, b"second")
    assert (file.read_bytes(), mode_of(file), link.is_symlink()) == (b"second", 0o640, True)


def test_a_full_disk_leaves_the_old_content_and_no_draft(monkeypatch):
    def write_half(path, data):
        path.write_text("ha")
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("folder").mkdir()
    Path("folder/file").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="No space"):
        replace_file(Path("folder/file"), b"half")
    assert {path.name: path.read_text() for path in Path("folder").iterdir()} == {"file": "old"}
