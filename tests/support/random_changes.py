"""`python random_changes.py FOLDER SEED COUNT` does that many random things to a tree."""

import contextlib
import os
import random
import shutil
import stat
import struct
import sys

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
    everything = sorted(os.path.join(top, n) for top, a, b in os.walk(root) for n in (*a, *b))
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


def change(root, seed, count):
    dice = random.Random(seed)
    for _ in range(int(count)):
        step(os.fsencode(root), dice)


if __name__ == "__main__":
    change(*sys.argv[1:])
