"""What the daemons' modules are built from, and how the rest of the code finds them.

`daemon` is what a module declares, `reader` what it reads with, and `registry` lists them all.
"""
