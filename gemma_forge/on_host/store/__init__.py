"""What the helper keeps on the host's disk: the open checkpoint, kept changes and file contents.

Begin with `store_dir` for the layout of /var/lib/gemma-forge.
"""
