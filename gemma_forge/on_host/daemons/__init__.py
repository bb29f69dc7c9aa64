"""What is known of each program on the host, in one module for each.

A module says how its program reads its settings, tests them and reloads, and how its files are
edited. It defines `DAEMON`, and `common.registry` finds it by that name. Nothing here changes the
host. Begin with `common.daemon`; `chrony` is a short example.
"""
