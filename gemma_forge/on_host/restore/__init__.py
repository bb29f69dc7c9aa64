"""Carry out a revert: take a change's work back, and leave what others have done since.

Begin with `host_restore`. For files, `planner` works out the result and `writer` writes it.
"""
