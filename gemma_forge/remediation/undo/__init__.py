"""The controller's side of `gemma-forge undo`, with which a person removes kept fixes.

Begin with `undo_plan`, which decides which fixes go. `undo_conflicts` explains why one has to stay,
and `undo_fixes` carries the plan out. The host's side is `on_host/undo/`.
"""
