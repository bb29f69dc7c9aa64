"""Reboot the host under the watchdog, and find the fix that does harm only after a boot.

Begin with `reboot_round`.
"""
