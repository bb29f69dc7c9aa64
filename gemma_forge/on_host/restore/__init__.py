"""Carry out a revert: reverse what a change did to the host, and leave what others have done since.

`host_restore` runs the stages in order, and verifies the result. Files are the hard part, and
`file_restore` does them in two moves. First `planner` goes through the journal's steps from the
newest to the oldest, and works out on a `planned_tree` in memory what each path should hold. Where
someone else has edited a file, `merge` removes only the fix's lines. Then `writer` makes the disk
match that tree. Packages, units, the kernel's settings and the firewall each have a module, which
brings them to the state that `attribution.runtime.TargetState` names. A `target` in this package is
that state, and not the host.

An undo uses all of this too. It alone passes in an `undo.managed_files.ManagedFiles`, so code that
asks for `managed_files` runs only in an undo.

Begin with `host_restore`. docs/internals/tracing.md follows one fix through a restore.
"""
