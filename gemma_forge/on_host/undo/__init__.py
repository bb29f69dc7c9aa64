"""Undo kept fixes later, while the fixes that were kept after them, and everyone's edits, stay.

An undo is a restore of stored steps. `split_change` picks the steps and state of the chosen fixes
out of each kept change. `host_plan` plans their restore without writing, and names what is in the
way; a dry run ends there. `carry_out` then runs that restore under a checkpoint of its own, so an
undo that breaks the app can be reverted. Afterwards `rebase_later_changes` rewrites the changes
that stay. Weeks may have passed since the fix, so its saved files may no longer fit.
`managed_files` finds those, and leaves them to dnf (`package_undo`), to semodule (`policy_store`)
or to the program that generates them (`generators`).

Begin with `host_plan`. docs/tracing.md follows one fix through an undo.
"""
