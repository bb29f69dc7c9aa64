"""OpenSCAP on the target: its content, its scans and their results."""
