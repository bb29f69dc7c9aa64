"""Complete what older releases have kept on a host with what the record knows."""

from dataclasses import replace

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages.changes import KeptFix
from gemma_forge.record.change import Change


def with_source(fix: KeptFix, recorded: Change | None) -> KeptFix:
    """Give a fix that was kept without its source the one that its recorded change has."""
    if fix.source is not FixSource.UNKNOWN or not recorded:
        return fix
    same = (own for own in recorded.kept_fixes() if own.script == fix.script)
    return replace(fix, source=next(same, fix).source)
