"""Typed edits. Each becomes a plain script that can run twice, on any host."""
