"""The one open change: take a checkpoint, run fixes under it, then keep or restore.

Begin with `lifecycle`. `watchdog` restores the host when the controller has gone silent.
"""
