"""Read the SCAP content, DISA's benchmark and the manual STIG: what each rule asks for.

Begin with `rules`.
"""
