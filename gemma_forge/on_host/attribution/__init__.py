"""Tell which changes beside files are a fix's: units, kernel settings, mounts, the firewall.

Begin with `ledger`, which records the evidence, and `fix_effects`, which adds it up.
"""
