"""Could some fixes of the open change go, and leave the host as if they had never run?

What a fix reads is not seen. So they can only where nothing suggests that another has used them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.daemons.common import reloads
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files, sysctls, units
from gemma_forge.on_host.system.files import Entry
from gemma_forge.on_host.tracing import steps
from gemma_forge.on_host.tracing.steps import Author, Step


def steps_of(fixes: Collection[int], done: Sequence[Step]) -> list[Step]:
    """Without a file that a fix replaced by its equal, as `sed -i` does. Others may share it."""
    changed = {fix: steps.net_changes(step for step in done if step.fix == fix) for fix in fixes}
    own = (step for step in done if step.fix in fixes)
    return [step for step in own if step.source or step.path in changed[step.fix]]


def is_separate(going: Sequence[Step], done: Sequence[Step], delta: Delta, vault: Vault) -> bool:
    """For fixes that have only written files. `done` and `delta` are the whole change's."""
    staying = [step for step in done if step not in going]
    later = [step for step in staying if going and step.fix > going[0].fix]
    paths = {step.path for step in going}
    if not all(map(_is_plain, going)) or any(delta[p] for p in ("firewall", "network", "shutdown")):
        return False
    for step in staying:
        if paths & {step.path, step.source, *files.parents(step.path), *files.parents(step.source)}:
            return False
    if any(files.is_within(path, step.path) for step in later for path in paths):
        return False
    if any("/systemd/" in path for path in paths) or reloads.of(paths, units.read()):
        return False
    lines, built = set(_moved_lines(going, vault)), set(_moved_lines(later, vault))
    values = {sysctls.name_of(path) for path in delta["sysctls"]}
    is_loaded = any(line.partition("=")[0].strip() in values for line in filter(None, lines))
    return not (is_loaded or lines & built or (lines and None in built))


def _is_plain(step: Step) -> bool:
    is_linked = any(entry and entry.has_other_names for entry in (step.before, step.after))
    return step.author is Author.FIX and not (step.source or is_linked)


def _moved_lines(done: Sequence[Step], vault: Vault) -> Iterator[str | None]:
    """Those that came or went. None for a file that is not text, and may be made from others."""
    ends = {step.path: step.after for step in done}
    for path, before in steps.net_changes(done).items():
        old, new = _lines(before, vault), _lines(ends.get(path), vault)
        yield from [None] if old is None or new is None else old ^ new


def _lines(entry: Entry | None, vault: Vault) -> set[str] | None:
    if not (entry and entry.is_file and entry.content):
        return set()
    if (text := vault.text(entry.content)) is None:
        return None
    lines = map(str.strip, text.decode(errors="replace").splitlines())
    return {line for line in lines if line and line[0] != "#"}
