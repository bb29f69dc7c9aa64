"""Declarations of commands and their flags. They import nothing slow, so `--help` is quick.

`review` and `tuning` each declare one panel of the help. `choices` has what several flags share.
"""
