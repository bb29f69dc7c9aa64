"""One change, from its approval through its trial to its verdict in the record.

Begin with `transaction`. `approval` asks a person first, `diagnosis` finds out why a rule is still
open, and `notices` records what a restore did to others' files.
"""
