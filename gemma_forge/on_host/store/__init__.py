"""What the helper keeps on the host's disk, in /var/lib/gemma-forge and beside it.

`store_dir` has the layout, and reads and writes the JSON documents. File contents lie in the
`vault` under their digests, so a step or a `snapshot` names a content and never holds it. When a
change is kept, its steps become a `documents.KeptChange`, which `kept_changes` saves for a later
undo. `copies` keeps, for a person, each file that a restore overwrites. Only `legacy` knows what
older releases stored differently.

Begin with `store_dir`. docs/internals/tracing.md describes each file of the store.
"""
