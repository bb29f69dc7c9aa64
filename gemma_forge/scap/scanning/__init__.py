"""Run OpenSCAP on the target and read its results.

Begin with `scanner`, and `scan_setup`, which makes one from the settings. `oscap` builds the
commands, `results` reads what they write, and `inspector` adds DISA's benchmark. `saved_scan` reads
the results of other people's scanners.
"""
