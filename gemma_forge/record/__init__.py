"""The record: all that has happened on each host, and the state that follows from it.

Begin with `events`, which lists what can happen, and `state`, which is what every run and output
reads. Its parts are `run`, `rule` and `change`. `store` writes a run's events, `reading` reads them
back, and `replay` turns them into the state. `outcome`, `blame`, `drift` and `enforcement` draw
conclusions from it, and `fleet` lists the hosts. `storage` is the SQLite file, and `legacy` opens
what older releases have stored.
"""
