"""One change, from its approval through its trial to its verdict in the record.

Begin with `transaction`.
"""
