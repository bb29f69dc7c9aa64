"""Drives a run: the three agents, or the fixed policy."""
