"""A random fix and a random second writer take turns on one tree. The fix is then taken back.

The second writer also works alone on a copy of the tree, and the two must end up equal.
"""

import contextlib
import itertools
import os
import random
import shutil
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from gemma_forge.on_host.tracing.journal import Journal
from tests.support.trees import OpenChange, picture

FIX = """
import os, shutil
from pathlib import Path
with open("orders") as orders, open("done", "w", 1) as done:
    for order in orders:
        exec(order)
        print(file=done)
"""


@dataclass(eq=False)
class Thing:
    """A file or a folder, followed through renames."""

    shared: Path | None  # None once the fix has deleted it
    alone: Path | None  # None if the fix made it
    is_folder: bool
    moved_by_fix: bool = False
    # An editor that saves a new file in its place. Such a file is never renamed as well, since
    # nothing would then connect it with the one that the fix saw.
    is_saved_anew: bool = False


class Scene:
    def __init__(self, folder, seed):
        self.dice, self.numbers = random.Random(seed), itertools.count()
        self.shared, self.alone = folder / "shared", folder / "alone"
        for root in (self.shared, self.alone):
            root.mkdir()
        self.things = [Thing(self.shared, self.alone, is_folder=True)]
        for _ in range(20):
            self.writer_makes(is_folder=self.dice.random() < 0.3)

    def word(self, who):
        return f"{who}{next(self.numbers)}"

    def pick(self, *, folder=None, in_both=False, top=False):
        return self.dice.choice(
            [
                thing
                for thing in self.things[0 if top else 1 :]
                if thing.shared
                and folder in (None, thing.is_folder)
                and (thing.alone or not in_both)
            ]
        )

    def follow(self, side, old, new):
        for thing in self.things:
            if (path := getattr(thing, side)) and path.is_relative_to(old):
                setattr(thing, side, new and new / path.relative_to(old))

    def writer_makes(self, *, is_folder):
        parent, name = self.pick(folder=True, in_both=True, top=True), self.word("theirs")
        thing = Thing(parent.shared / name, parent.alone / name, is_folder)
        thing.is_saved_anew = not is_folder and self.dice.random() < 0.4
        lines = "".join(f"{self.word(who)}\n" for who in ("kept", "theirs", "kept", "any", "any"))
        for path in (thing.shared, thing.alone):
            path.mkdir() if is_folder else path.write_text(lines)
        self.things.append(thing)

    def writer_edits(self):
        """Never a line that the fix may edit: such a conflict has no one right answer."""
        thing, word = self.pick(folder=False, in_both=True), self.word("theirs")
        appends = self.dice.random() < 0.5
        for path in (thing.shared, thing.alone):
            lines = path.read_text().splitlines()
            lines[len(lines) if appends else 1 : None if appends else 2] = [word]
            new = path.with_name("aside") if thing.is_saved_anew else path
            new.write_text("".join(f"{line}\n" for line in lines))
            shutil.copymode(path, new)
            new.rename(path)

    def writer_renames(self):
        thing, parent = self.pick(in_both=True), self.pick(folder=True, in_both=True, top=True)
        name = self.word("theirs")
        if thing.is_folder:  # so that it cannot end up inside itself
            new = {side: getattr(thing, side).with_name(name) for side in ("shared", "alone")}
        else:
            new = {side: getattr(parent, side) / name for side in ("shared", "alone")}
        if not (thing.moved_by_fix or thing.is_saved_anew):
            for side, path in new.items():
                getattr(thing, side).rename(path)
                self.follow(side, getattr(thing, side), path)

    def writer_deletes(self):
        if not (thing := self.pick(folder=False, in_both=True)).moved_by_fix:
            thing.shared.unlink()
            thing.alone.unlink()
            self.things.remove(thing)

    def writer_sets_a_mode(self):
        thing, mode = self.pick(in_both=True), self.dice.choice([0o711, 0o751])
        thing.shared.chmod(mode)
        thing.alone.chmod(mode)

    def writer_acts(self):
        self.dice.choice(
            [
                lambda: self.writer_makes(is_folder=self.dice.random() < 0.3),
                *[self.writer_edits] * 3,
                *[self.writer_renames] * 2,
                self.writer_deletes,
                self.writer_sets_a_mode,
            ]
        )()

    def order_for_the_fix(self):
        """A line of Python."""
        kind = self.dice.choice(
            ["make", "edit", "edit", "edit", "mode", "mode", "rename", "delete"]
        )
        thing, word = self.pick(folder=False if kind == "edit" else None), self.word("fix")
        path, new = thing.shared, self.pick(folder=True, top=True).shared / word
        if kind == "edit":
            lines = path.read_text().splitlines()
            own = [n for n, line in enumerate(lines) if line.startswith(("any", "fix"))]
            place, what = (
                self.dice.choice(own or [len(lines)]),
                self.dice.choice([[word], [word] * 2]),
            )
            lines[place : place + self.dice.randrange(2)] = what
            text = "".join(f"{line}\n" for line in lines)
            if self.dice.random() < 0.5:
                return f"Path('{path}').write_text({text!r})"
            aside = path.with_name(word)
            return (
                f"Path('{aside}').write_text({text!r}); shutil.copymode('{path}', '{aside}'); "
                f"os.rename('{aside}', '{path}')"
            )
        if kind == "mode":
            return f"os.chmod('{path}', {self.dice.choice([0o700, 0o750, 0o770])})"
        if kind == "rename" and not new.is_relative_to(path):
            thing.moved_by_fix = True
            self.follow("shared", path, new)
            return f"os.rename('{path}', '{new}')"
        if kind == "delete":
            self.follow("shared", path, None)
            return f"shutil.rmtree('{path}')" if thing.is_folder else f"os.unlink('{path}')"
        self.things.append(Thing(new, None, thing.is_folder))
        return f"os.mkdir('{new}')" if thing.is_folder else f"Path('{new}').write_text('fix\\n')"


def take_turns(scene, change):
    for name in ("orders", "done"):
        os.mkfifo(name)
    fix = threading.Thread(target=change.run, args=(sys.executable, "-ISBc", FIX))
    fix.start()
    with open("orders", "w", 1) as orders, open("done") as done:
        for _ in range(12):
            with contextlib.suppress(IndexError):  # nothing of that kind is left to pick
                print(scene.order_for_the_fix(), file=orders)
                assert done.readline()
                # It takes the tracer a few milliseconds to see that the fix has finished.
                while change.tracer._open_files:
                    time.sleep(0.001)
                scene.writer_acts()
    fix.join()


@pytest.mark.parametrize("seed", range(6))
def test_the_tree_is_what_the_second_writer_alone_would_have_made(seed, tmp_path, monkeypatch):
    for number in range(15):
        folder = tmp_path / str(number)
        folder.mkdir()
        monkeypatch.chdir(folder)
        scene, change = Scene(folder, f"{seed}/{number}"), OpenChange("store")
        take_turns(scene, change)
        for _ in range(8):  # before the verdict
            with contextlib.suppress(IndexError):
                scene.writer_acts()
        assert picture(scene.shared) != picture(scene.alone)
        change.reload()

        assert change.restore() == [], number

        assert picture(scene.shared) == picture(scene.alone), number


@pytest.mark.parametrize("then", ["", "; chmod 600 tree/rc", "; sed -i s/one/1/ tree/rc"])
def test_a_line_appended_just_after_a_fixs_rename_is_not_taken_for_the_fixs(
    tmp_path, monkeypatch, then
):
    path = tmp_path / "tree" / "rc"
    path.parent.mkdir()
    path.write_text("one\n\n\numask 002\n\n\ntwo\n")
    close = Journal.close

    def close_late(journal, closed, *more):
        if closed == str(path) and path.read_text() == "one\n\n\n\n\ntwo\n":
            with path.open("a") as file:
                file.write("theirs\n")
        close(journal, closed, *more)

    monkeypatch.setattr(Journal, "close", close_late)
    change = OpenChange(tmp_path)
    change.fix(f"sed -i /umask/d tree/rc{then}")
    assert change.restore() == []
    assert path.read_text() == "one\n\n\numask 002\n\n\ntwo\ntheirs\n"
