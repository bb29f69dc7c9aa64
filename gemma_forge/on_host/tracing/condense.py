"""Join the steps of one fix into fewer steps that have the same effect. Changes nothing.

A fix may rewrite /etc/shadow once for each account, with new lock files each time. A restore needs
only the first and the last state of each path, unless someone else wrote in between. The journal
calls this module when the store has grown, and then deletes the copies that no step names any more.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence

from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing.steps import Author, Step


def condensed(steps: Mapping[int, Step], still_open: Container[int]) -> dict[int, Step]:
    """Return the steps that a restore still needs, by their numbers in the journal.

    A joined step takes the number of its first part. Steps that are `still_open` are never joined.
    """
    renamed = {path for step in steps.values() if step.source for path in (step.source, step.path)}
    joinable = {
        number
        for number, step in steps.items()
        if number not in still_open
        and step.author is Author.FIX
        and step.holds_content
        and renamed.isdisjoint([step.path, *files.parents(step.path)])
    }
    # Join repeatedly, because a temporary folder can go only after the files in it have gone.
    while len(fewer := _join(steps, joinable, still_open)) < len(steps):
        steps = fewer
    return fewer


def _join(
    steps: Mapping[int, Step], joinable: Collection[int], still_open: Container[int]
) -> dict[int, Step]:
    """Make one pass: join consecutive steps on each path, and drop those that cancel out."""
    temporary = _temporary_files(steps, joinable)
    joined: dict[int, Step] = {}
    latest: dict[str, int] = {}
    for number, step in steps.items():
        earlier = latest.get(step.path, -1)
        are_joinable = earlier in joinable and number in joinable
        if are_joinable and _continues(joined[earlier], step, temporary):
            joined[earlier] = joined[earlier]._replace(after=step.after)
        else:
            joined[number], latest[step.path] = step, number
    return {n: step for n, step in joined.items() if n in still_open or not step.changes_nothing}


def _continues(first: Step, second: Step, temporary: Container[str]) -> bool:
    """Tell whether one step can stand for two that follow each other on a path.

    The steps on a hard link or a folder must keep their order with those on other paths.
    """
    left, found = first.after, second.before
    if first.folder != second.folder:
        return False
    if left and found and left.identity == found.identity and left.identity in temporary:
        return True
    if any(state and state.has_other_names for state in (first.before, left, found, second.after)):
        return False
    if any(state and state.is_folder for state in (first.before, left, found)):
        return False
    return _is_untouched(left, found) if left and found else left is found


def _is_untouched(left: FileState, found: FileState) -> bool:
    """Tell whether a step has found a file as the step before it had left it."""
    return left.identity == found.identity and files.same(left, found)


def _temporary_files(steps: Mapping[int, Step], joinable: Container[int]) -> set[str]:
    """Return the identities of the files and folders that the fix made, used alone and removed."""
    steps_by_file: dict[str, list[Step]] = defaultdict(list)
    needed = {folder for step in steps.values() for folder in (step.folder, step.source_folder)}
    for number, step in steps.items():
        for identity in {state.identity for state in (step.before, step.after) if state}:
            steps_by_file[identity].append(step)
            if number not in joinable:
                needed.add(identity)
    return {
        one
        for one, own_steps in steps_by_file.items()
        if one not in needed and _cover_whole_lifetime(one, own_steps)
    }


def _cover_whole_lifetime(identity: str, own_steps: Sequence[Step]) -> bool:
    """Tell whether these steps make a file, do all that is done to it, and remove all its names."""
    folders: dict[str, str] = {}  # by each path that the file has now: its folder's identity
    latest: FileState | None = None
    for step in own_steps:
        found, left = (
            state if state and state.identity == identity else None
            for state in (step.before, step.after)
        )
        if folders.pop(step.path, None) != (step.folder if found else None):
            return False
        if found and latest and not _is_untouched(latest, found):
            return False
        if left and latest and not found and not _is_untouched(latest, left):  # a new hard link
            return False
        if left:
            folders[step.path] = step.folder
        latest = left or found
    return bool(latest and not folders and not latest.has_other_names)
