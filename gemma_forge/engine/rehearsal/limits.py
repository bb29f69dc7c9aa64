"""The rules whose fixes are not rehearsed, because a twin shares the host's kernel and has no boot.

On the host they keep the checkpoint, the probes and the boot guard.
"""

from __future__ import annotations

from fnmatch import fnmatchcase

# By what a twin lacks: globs over the rules' ids.
_RULES = {
    "kernel of its own": (
        "sysctl_crypto_*",
        "sysctl_fs_*",
        "sysctl_kernel_*",
        "sysctl_net_core_*",
        "sysctl_user_*",
        "sysctl_vm_*",
        "kernel_module_*",
    ),
    "boot loader": ("grub2_*", "enable_fips_mode", "enable_dracut_fips_module"),
    "audit system": (
        "audit_rules_*",
        "auditd_*",
        "audit_privileged_commands_*",
        "service_auditd_enabled",
    ),
    "SELinux": ("selinux_*", "sebool_*"),
    "fapolicyd": ("service_fapolicyd_enabled", "fapolicy_*"),
    "USB devices": ("service_usbguard_enabled", "usbguard_*"),
}


def why_not_rehearsed(rule_id: str) -> str | None:
    """Say why a twin cannot show what the rule's fix does, or return None if it can."""
    for lacking, globs in _RULES.items():
        if any(fnmatchcase(rule_id, glob) for glob in globs):
            return f"a twin has no {lacking}"
    return None
