"""The one open change: take a checkpoint, run fixes under it, then keep the change or restore it.

`lifecycle.Checkpoints` leads a change through those states. Taking a checkpoint saves a `manifest`
with the host's state, starts an empty journal and arms the `watchdog`. `open_change` is that
manifest and journal in memory, and `runtime_attribution` works out from them what the fixes changed
beside files. `fix_runner` runs each fix under the tracer. At the verdict, `keeping` turns the
journal into kept changes, or `change_restore` restores the host. All that a restore needs is on the
disk, so the watchdog can do it when the holder of the `claim` has gone silent.

Begin with `lifecycle`. docs/internals/tracing.md follows one fix through all of it.
"""
