"""Decide whether some fixes of the open change can be restored alone. Changes nothing.

That is much quicker than restoring the whole change and running the other fixes again. It is right
only if the host ends up as if those fixes had never run. We do not see what a fix reads, so the
answer is yes only where nothing suggests that another fix or a service has used their work.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.daemons.common import reloads
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files, sysctls, units
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing import steps
from gemma_forge.on_host.tracing.steps import Author, Step


def steps_of(fixes: Collection[int], all_steps: Sequence[Step]) -> list[Step]:
    """Select the steps of these fixes, by their numbers.

    Steps that only replaced a file by an equal one, as `sed -i` does, are left out. Other fixes may
    have written to that file.
    """
    changed = {
        fix: steps.net_changes(step for step in all_steps if step.fix == fix) for fix in fixes
    }
    own = (step for step in all_steps if step.fix in fixes)
    return [step for step in own if step.source or step.path in changed[step.fix]]


def is_separate(
    going: Sequence[Step], all_steps: Sequence[Step], delta: Delta, vault: Vault
) -> bool:
    """Tell whether the steps `going` can be reversed alone. Their fixes only wrote files.

    `all_steps` and `delta` are those of the whole change. The answer is no if another fix touched
    the same paths or their folders, if systemd or a running service reads the files, if a sysctl in
    them has been loaded, or if a later fix may have built a file from their lines.
    """
    staying = [step for step in all_steps if step not in going]
    later = [step for step in staying if going and step.fix > going[0].fix]
    paths = {step.path for step in going}
    if not all(map(_is_simple_write, going)) or any(
        delta[p] for p in ("firewall", "network", "shutdown")
    ):
        return False
    for step in staying:
        if paths & {step.path, step.source, *files.parents(step.path), *files.parents(step.source)}:
            return False
    if any(files.is_within(path, step.path) for step in later for path in paths):
        return False
    if any("/systemd/" in path for path in paths) or reloads.of(paths, units.read()):
        return False
    lines, built = set(_changed_lines(going, vault)), set(_changed_lines(later, vault))
    values = {sysctls.name_of(path) for path in delta["sysctls"]}
    is_loaded = any(line.partition("=")[0].strip() in values for line in filter(None, lines))
    return not (is_loaded or lines & built or (lines and None in built))


def _is_simple_write(step: Step) -> bool:
    is_linked = any(state and state.has_other_names for state in (step.before, step.after))
    return step.author is Author.FIX and not (step.source or is_linked)


def _changed_lines(all_steps: Sequence[Step], vault: Vault) -> Iterator[str | None]:
    """Yield the lines that these steps added or removed, without comments.

    None stands for a file that is not text, which may have been built from any other.
    """
    ends = {step.path: step.after for step in all_steps}
    for path, before in steps.net_changes(all_steps).items():
        old, new = _lines(before, vault), _lines(ends.get(path), vault)
        yield from [None] if old is None or new is None else old ^ new


def _lines(state: FileState | None, vault: Vault) -> set[str] | None:
    if not (state and state.is_file and state.content):
        return set()
    if (text := vault.text(state.content)) is None:
        return None
    lines = map(str.strip, text.decode(errors="replace").splitlines())
    return {line for line in lines if line and line[0] != "#"}
