"""Predict on the host what would fail later: at the next restart, boot or login.

Begin with `next_restart`, `next_boot` or `next_login`.
"""
