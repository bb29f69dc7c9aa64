"""The command line: it parses flags and prints results, and decides nothing itself.

Begin with `main`, which declares the commands that reach a host. `flags/` declares the others. A
command imports the module that carries it out only when it runs: `commands`, `drifting`,
`exporting`, `review`, `status`, `tuning` or `probe_*`. Longer output is laid out in `views/`.
"""
