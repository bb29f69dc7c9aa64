"""The live probes, which predict on the host what would fail at the next restart, boot or login.

Begin with `live_probe`, which says how to add one. `next_restart`, `next_boot` and `next_login` are
today's probes, `registry` finds and runs them, and the other modules help them. `ask_ports` reads
the ports as they are now. The probes of the app, of the units and of the login are in
`engine/prober.py`, which also compares all results with those from before a change.
"""
