"""Each command that reaches a host or the record, from its start to its end.

Begin with `session`, which has the steps that the commands share, and then read `remediate`. The
other commands are `rehearse/`, `dry_run`, `undo`, `blame`, `drift`, `scan_import`, `scan`, `init`
and `doctor`. `survey/` looks at a host before any change, and `standing` works out what `status`
shows.
"""
