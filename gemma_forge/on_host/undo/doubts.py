"""Name what changed beside a fix that was using a service, and so may or may not be the fix's."""

from __future__ import annotations

from collections.abc import Iterable

from gemma_forge.on_host.store.kept_changes import KeptChange

IN_DOUBT = (
    "it changed while a fix was using a service, but nothing shows that the fix changed it, "
    "so it stays as it is"
)


def doubts_of(changes: Iterable[KeptChange]) -> list[str]:
    """List what was in doubt when these changes were kept."""
    fixes = (fix for change in changes for fix in (change.by_fix or {}).values())
    return [name for fix in fixes for name in fix.get("doubts", ())]
