"""Tell a person what is in doubt: what changed while a fix was using a service.

That may be the service's work for the fix, or someone else's. A restore or an undo leaves it as it
is, and names it. `checkpoint.runtime_attribution` finds it, and a kept change stores it with its
fixes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.documents import KeptChange
from gemma_forge.protocol.messages.changes import Notice

IN_DOUBT = (
    "it changed while a fix was using a service, but nothing shows that the fix changed it, "
    "so it stays as it is"
)


def names_in(changes: Iterable[KeptChange]) -> list[str]:
    """List what was in doubt when these changes were kept."""
    notes = (note for change in changes for note in change.by_fix.values())
    return [name for note in notes for name in note.in_doubt]


def write_notices(names: Iterable[str], copies: Copies) -> None:
    with contextlib.suppress(OSError):  # a notice that cannot be saved must not fail a restore
        for name in names:
            copies.add_notice(Notice(name, IN_DOUBT, None, left=True))
