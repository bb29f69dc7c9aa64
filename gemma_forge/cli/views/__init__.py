"""Lay out longer output for the terminal, one subject a module. `display` shows a run."""
