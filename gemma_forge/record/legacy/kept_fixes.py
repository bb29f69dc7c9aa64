"""Complete what older releases have kept on a host with what the record knows.

No older release stored a fix's source. Format 1 of the host's store also does not say which fix of
a batch wrote which file, so the record's list of each fix's files under /etc has to do.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.protocol.messages.undo import Format1Hints, Kept, UndoSelection
from gemma_forge.record.change import Change

_BEYOND_FILES = re.compile(r"\b(dnf|yum|systemctl|sysctl|mount|firewall-cmd|nft)\b|SYSTEMCTL_EXEC")
_BEYOND_ETC = re.compile(r"(?<![\w/])/(boot|home|opt|root|srv|usr|var)\b")

# Lists the files under /etc that some fixes of one change wrote. None if the record lacks them.
FilesOf = Callable[[Sequence[KeptFix]], tuple[str, ...] | None]


def with_source(fix: KeptFix, recorded: Change | None) -> KeptFix:
    """Give a fix that was kept without its source the one that its recorded change has."""
    if fix.source is not FixSource.UNKNOWN or not recorded:
        return fix
    same = (own for own in recorded.kept_fixes() if own.script == fix.script)
    return replace(fix, source=next(same, fix).source)


def selection_in_old_change(
    kept: Kept, going: Sequence[KeptFix], held: Sequence[KeptFix], files_of: FilesOf
) -> UndoSelection | None:
    """Say what to undo of a change in format 1 so that the `going` fixes go. None for any other.

    The fixes are separated by their files if those differ, and if one side's scripts only write
    files. Otherwise the whole change goes. `held` are its fixes that stay because of a conflict.
    """
    if kept.knows_each_fix:
        return None
    fixes = kept.label.fixes
    touched = files_of(fixes)
    whole = UndoSelection(format1=None if touched is None else Format1Hints(touched))
    staying = [fix for fix in fixes if fix not in going]
    going_files, staying_files = files_of(going), files_of(staying)
    if not staying or going_files is None or not set(going_files).isdisjoint(staying_files or ()):
        return whole
    positions = tuple(fixes.index(fix) for fix in going)
    are_held = all(fix in held for fix in staying)
    if staying_files and are_held and not _any_script(staying, _BEYOND_FILES, _BEYOND_ETC):
        return UndoSelection(positions, Format1Hints(touched, staying_paths=staying_files))
    if going_files and not _any_script(going, _BEYOND_FILES):
        return UndoSelection(positions, Format1Hints(touched, paths=going_files))
    return whole


def inseparable_from(
    path: str, kept: Kept, fixes: Sequence[KeptFix], held: Sequence[KeptFix], files_of: FilesOf
) -> Sequence[KeptFix]:
    """Pick those of `fixes` that must stay when the host finds a conflict at `path`.

    In format 1 the host cannot name the fix, so they are those that wrote to that file or to a
    file of a held fix. If that is not known, or in any later format, they are all of `fixes`.
    """
    if kept.knows_each_fix:
        return fixes
    paths = {path, *(files_of(held) or ())}
    return [fix for fix in fixes if not paths.isdisjoint(files_of([fix]) or ())] or fixes


def _any_script(fixes: Sequence[KeptFix], *patterns: re.Pattern[str]) -> bool:
    return any(pattern.search(fix.script) for fix in fixes for pattern in patterns)
