"""Read what each rule asks for, from the SCAP content, DISA's benchmark and the manual STIG.

Begin with `rules`. `checks` summarises a rule's OVAL check, and from both `rule_specs` derives the
files and settings that a fix for the rule may touch.
"""
