"""Take kept fixes back later, while the fixes that were kept after them stay.

Begin with `undoing`, which finds the conflicts. The files then go back as in `restore`.
"""
