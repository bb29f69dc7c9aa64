"""Which rules take the scanner long to check. Partial scans leave those out where they can."""

from gemma_forge.scap.content.names import matches

_WALK_EVERY_DISK = (
    "audit_rules_privileged_commands",
    "dir_perms_world_writable_*",
    "file_permissions_unauthorized_*",
    "file_permissions_ungroupowned",
    "no_files_unowned_by_user",
    "no_*host_based_files",
    "rpm_verify_*",
)
_ASK_ABOUT_EVERY_UNIT = ("service_*_enabled", "service_*_disabled")


def is_slow(rule_id: str) -> bool:
    """Tell whether the rule's check walks every local disk.

    After a change, such a rule is scanned only if the change is for it. Full scans cover it.
    """
    return matches(rule_id, _WALK_EVERY_DISK)


def asks_systemd(rule_id: str) -> bool:
    """Tell whether the rule's check asks systemd about every unit, which takes seconds.

    Such a rule keeps its result when a fix that only wrote files is dropped from its batch, and in
    the first scan of a narrow run.
    """
    return matches(rule_id, _ASK_ABOUT_EVERY_UNIT)
