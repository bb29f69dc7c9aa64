"""Undo kept fixes later, while the fixes that were kept after them, and everyone's edits, stay.

An undo is a restore of stored steps. `split_change` picks the steps and state of the chosen fixes
out of each kept change. `host_plan` plans their restore without writing, and names what is in the
way. Weeks may have passed since the fix, so its saved files may no longer fit. `managed_files`
finds those for the plan, and leaves them to dnf (`package_undo`), to semodule (`policy_store`) or
to the program that generates them (`generators`). A dry run ends there.

For a real undo the controller first takes a checkpoint, so that an undo that breaks the app can be
reverted. `checkpoint.lifecycle.Checkpoints.undo` makes the plan again, and `carry_out` runs it.
`rebase_later_changes` prepares new versions of the changes that stay, and `checkpoint.keeping`
stores them once the undo is kept. What is undone is called *going*, and the rest *staying*.

Begin with `host_plan`. docs/internals/tracing.md follows one fix through an undo.
"""
