"""Sentences about whether a rule's setting is in force. `engine/counting.py` decides that."""

from gemma_forge.protocol.messages.inspection import Enforcement, SettingStatus

SCANNER_ONLY = "scanner only"


def why_not_in_force(found: Enforcement | None) -> str | None:
    if not found or found.force is SettingStatus.IN_FORCE:
        return None
    return f"passes the scanner, but is not in force: {found.reason}"


def basis(found: Enforcement | None) -> str:
    """What the claim rests on that a rule passes."""
    return f"in force: {found.reason}" if found else SCANNER_ONLY
