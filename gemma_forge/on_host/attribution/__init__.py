"""Decide which changes of the host's running state a fix caused, and which were other people's.

The tracer sees each write to a file. It cannot see what a service or the kernel then does to units,
packages, kernel settings, mounts, the firewall or the network. So that state is read before and
after each *order*, which is a fix's request to a service or the kernel. What changed within the
order's *scope* is attributed to the fix, and a restore touches only that.

`runtime` has the types for the state and its differences. `scopes` says what each order can change.
Begin with `ledger`, which records the evidence, and `fix_effects`, which adds it up with the help
of `unit_causes`. `after_reboot` handles what a reboot changes.
"""
