"""Which operating systems gemma-forge knows, and what is true of each alone.

A product is a system for which DISA writes one STIG, together with its rebuilds. There is one,
`rhel9/`, and `product.Product` is its type. Begin with `systems`, which reads a host's
/etc/os-release, chooses the SCAP content for it, and refuses a system that is not known.
"""
