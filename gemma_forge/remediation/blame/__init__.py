"""Find the kept fixes that break a command, for `gemma-forge blame`. Only a twin is changed.

Begin with `search`, which decides which fixes to try without, and does no I/O. `suspects` lists the
kept fixes and the `undo` commands that remove them. `twin_check` carries those out on the twin, and
runs the command there.
"""
