"""Explain why a rule's OVAL check fails, in plain words. Begin with `ways_to_pass`."""
