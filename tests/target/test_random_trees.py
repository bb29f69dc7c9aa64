"""Any tree, changed in any way, is restored to what it was."""

import contextlib
import os
import random
import shutil
import stat
import struct
from collections import defaultdict

import pytest

from gemma_forge.target.helper import files, vault
from gemma_forge.target.helper.coverage import Cover, Coverage

NAMES = [
    b"a",
    b"b",
    b"-rf",
    b" ",
    b"new\nline",
    b"\xff\xfe",
    "ü名".encode(),
    b"*",
    b"x" * 200,
    b".h",
]
ACLS = ("system.posix_acl_access", "system.posix_acl_default")


def paths(root):
    return sorted(os.path.join(top, n) for top, a, b in os.walk(root) for n in (*a, *b))


def acl(dice):
    """The kernel's format: owner, one more user, group, mask, others."""
    entries = zip((1, 2, 4, 16, 32), (-1, dice.randrange(9), -1, -1, -1), strict=True)
    return struct.pack("<i", 2) + b"".join(
        struct.pack("<hhi", tag, 7 if tag == 1 else dice.randrange(8), who) for tag, who in entries
    )


def write(path, data, *, keep_time=False):
    was = os.lstat(path) if keep_time else None
    if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
        return
    with open(path, "wb") as file:
        file.write(data)
    if was:
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))


def step(root, dice):
    everything = paths(root)
    folders = [root, *(p for p in everything if stat.S_ISDIR(os.lstat(p).st_mode))]
    new = os.path.join(dice.choice(folders), dice.choice(NAMES))
    old = dice.choice(everything or [new])
    plain = new if os.path.islink(old) else old  # nothing is changed through a link
    data = dice.randbytes(dice.choice([0, 3, 3, 5000]))
    action = dice.choice(
        [
            *[lambda: write(new, data)] * 4,
            *[lambda: os.mkdir(new)] * 2,
            *[lambda: os.link(old, new, follow_symlinks=False)] * 2,
            lambda: write(old, dice.randbytes(os.lstat(old).st_size), keep_time=True),
            lambda: os.symlink(dice.choice(NAMES), new),
            lambda: os.mkfifo(new),
            lambda: os.rename(old, new),
            lambda: os.unlink(old),
            lambda: os.path.isdir(old) and shutil.rmtree(old),
            lambda: os.chmod(plain, 0o700 | dice.randrange(0o10000)),
            lambda: os.chown(old, dice.randrange(3), dice.randrange(3), follow_symlinks=False),
            lambda: os.setxattr(plain, dice.choice(ACLS), acl(dice), follow_symlinks=False),
            lambda: os.setxattr(plain, "user.note", data[:9], follow_symlinks=False),
            lambda: os.removexattr(plain, dice.choice(ACLS), follow_symlinks=False),
        ]
    )
    with contextlib.suppress(OSError):  # many of these make no sense for the path they drew
        action()


def picture(root):
    """Taken with none of the helper's code."""
    facts, names = {}, defaultdict(list)
    for path in paths(root):
        info = os.lstat(path)
        content = os.readlink(path) if stat.S_ISLNK(info.st_mode) else None
        if stat.S_ISREG(info.st_mode):
            with open(path, "rb") as file:
                content = file.read()
        listed = os.listxattr(path, follow_symlinks=False)
        xattrs = {name: os.getxattr(path, name, follow_symlinks=False) for name in listed}
        facts[path] = (info.st_mode, info.st_uid, info.st_gid, content, xattrs)
        names[info.st_ino].append(path)
    return facts, sorted(names.values())


@pytest.mark.parametrize("seed", range(8))
def test_a_random_tree_comes_back_from_random_changes(seed, tmp_path):
    changed = 0
    for number in range(25):
        dice = random.Random(f"{seed}/{number}")
        folder = tmp_path / str(number)
        folder.mkdir()
        root, coverage = bytes(folder), Coverage({str(folder): Cover.WHOLE})
        for _ in range(40):
            step(root, dice)
        expected = picture(root)
        reader, copies = files.Reader(), vault.Vault(str(tmp_path / "vault"))
        before = reader.read(coverage)
        copies.save(before)
        for _ in range(dice.randrange(1, 30)):
            step(root, dice)
        changed += picture(root) != expected

        copies.restore(before, reader.read(coverage, before))

        assert picture(root) == expected, number
        assert files.changed(before, reader.read(coverage, before)) == []
    assert changed > 20
