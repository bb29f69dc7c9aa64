"""Answer questions about the host for the agents and the record, without its secrets.

Nothing here changes the host. Begin with `facts`; `privacy` decides what may be shown.
"""
