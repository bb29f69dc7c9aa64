"""The controller's side of `undo`. `undo_plan` decides which fixes go; `undo_fixes` does it."""
