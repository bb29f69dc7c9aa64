"""The work of a run: choose rules, apply fixes, and keep or revert them. It knows no model.

Begin with `operations`, which lists all that can be done, and `phases`, which says when. The
operations are carried out by `selection`, `applying`, `worker_scripts`, `judging` and `finishing`.
Beneath them, `planning/` decides what is on offer, `change/` takes one change through its trial,
`edits/` has the typed edits, `reboot/` the reboot, and `undo/` the undoing of kept fixes.
`blame/` finds the kept fixes that break a command.
"""
