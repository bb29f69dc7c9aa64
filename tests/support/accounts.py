"""`python accounts.py WAY COUNT` sets each account's age in etc/shadow, with one write for each."""

import os
import shutil
import sys
import tempfile


def shadow(count, changed=0):
    rows = (
        f"user{n}:{'x' * 100}:20000:0:{60 if n < changed else 99999}:7:::\n" for n in range(count)
    )
    return "".join(rows)


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def as_chage_does(text, number):
    """Lock by a hard link, copy to the backup in place, and rename a new version over the old."""
    write(own := f"etc/shadow.{number}", str(number))
    os.link(own, "etc/shadow.lock")
    os.unlink(own)
    shutil.copyfile("etc/shadow", "etc/shadow-")
    write("etc/shadow+", text)
    os.rename("etc/shadow+", "etc/shadow")
    os.unlink("etc/shadow.lock")


def in_place(text, _):
    write("etc/shadow", text)


def with_a_linked_backup(text, _):
    os.unlink("etc/shadow-")
    os.link("etc/shadow", "etc/shadow-")
    write("etc/shadow+", text)
    os.rename("etc/shadow+", "etc/shadow")


def by_a_temporary_folder(text, _):
    with tempfile.TemporaryDirectory(dir="etc") as folder:
        os.mkdir(f"{folder}/inner")
        write(f"{folder}/inner/shadow", text)
        shutil.copyfile(f"{folder}/inner/shadow", "etc/shadow")


def between_renames_of_another_file(text, number):
    write("etc/shadow", text)
    os.rename(*("etc/other", "etc/other.off")[:: -1 if number % 2 else 1])


WAYS = {
    way.__name__: way
    for way in (
        as_chage_does,
        in_place,
        with_a_linked_backup,
        by_a_temporary_folder,
        between_renames_of_another_file,
    )
}

if __name__ == "__main__":
    count = int(sys.argv[2])
    for number in range(count):
        WAYS[sys.argv[1]](shadow(count, number + 1), number)
