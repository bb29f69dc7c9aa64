"""A run's reboots, and its search for a fix that does harm only after a boot.

Begin with `reboot_round`. It makes each reboot through `rebooter`, with the steps that the Ansible
role shares (`engine/reboot.py`). If a unit fails, `unit_search` looks for the cause without another
reboot. If the host fails, `bisection` finds the fix by rebooting with fewer and fewer of them.
"""
