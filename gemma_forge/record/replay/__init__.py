"""Build a host's state by applying its events, oldest first.

Begin with `replayer`, which hands each event to the module for its subject: `scans`, `selections`
or `changes`. `results` updates a rule when its result changes. Nothing else modifies the state.
"""
