"""Remove an undone fix's kernel arguments from the boot entries that were made after it.

kernel-install gives a new kernel the arguments of the old one. No fix has written that entry, but
it is the one that boots, so an undo that left it alone would have no effect.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.boot import entries
from gemma_forge.on_host.restore.planned_tree import PlannedTree
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing.steps import Author, Step
from gemma_forge.on_host.undo.fix_work import FixWork

_OPTIONS = re.compile(rb"^(options[ \t]+)(.*)$", re.MULTILINE)


def inherited_steps(works: Sequence[FixWork], tree: PlannedTree, vault: Vault) -> Iterator[Step]:
    """Yield a made-up step for each boot entry that has inherited the fixes' arguments.

    The step looks as if the fixes had edited that entry before all their other work, so a restore
    removes the arguments. `tree` has the entries as they are once that other work is reversed.
    """
    edits = [own for work in works if (own := list(filter(_is_on_an_entry, work.steps)))]
    for path in entries.paths() if edits else ():
        file, on_disk = tree.at(path), files.describe(path)
        if not (file and on_disk and (text := tree.text(file))):
            continue
        without = text
        for own in reversed(edits):
            on_one = [step for step in own if step.path == own[0].path]
            first, last = on_one[0].before, on_one[-1].after
            is_newer = last and on_disk.mtime_ns > last.mtime_ns
            if is_newer and all(step.path != path for step in own):
                without = _without_arguments(without, _options(first, vault), _options(last, vault))
        if without != text:
            state = file.state._replace(identity="")
            before, after = (state._replace(content=vault.add_text(t)) for t in (without, text))
            yield Step(path, before, after, Author.FIX)


def _is_on_an_entry(step: Step) -> bool:
    is_entry = step.path.startswith(f"{entries.BOOT}/loader/entries/") and step.path[-5:] == ".conf"
    return is_entry and bool(step.before and step.after) and not step.is_access_only


def _options(state: FileState | None, vault: Vault) -> list[bytes]:
    found = _OPTIONS.search((state and vault.text(state.content)) or b"")
    return found[2].split() if found else []


def _without_arguments(text: bytes, before: Sequence[bytes], after: Sequence[bytes]) -> bytes:
    """Remove the arguments that a fix added, and bring back those that it removed.

    An argument that has been given another value since keeps it.
    """

    def mended(line: re.Match[bytes]) -> bytes:
        words = [word for word in line[2].split() if word in before or word not in after]
        names = {word.partition(b"=")[0] for word in words}
        words += [w for w in before if w not in after and w.partition(b"=")[0] not in names]
        return line[0] if words == line[2].split() else line[1] + b" ".join(words)

    return _OPTIONS.sub(mended, text, count=1) if before and after else text
