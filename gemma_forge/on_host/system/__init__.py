"""Read the facts of the host: files, units, packages, mounts and the firewall.

`commands` runs every program, and `files` describes one file.
"""
