"""The boot guard, which brings the host back from a reboot that fails.

docs/reference/recovery.md explains it to users.

Begin with `guard`. It uses `entries` to read GRUB's boot entries, `menu` to add an entry of its
own, and `units` to set the trial boot's deadline.
"""
