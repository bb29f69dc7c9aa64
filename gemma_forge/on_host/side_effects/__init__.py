"""Find what a fix changed beyond what its rule asks for. Nothing here changes the host.

Begin with `watch`, which compares the host before and after one fix. `rule_scope` tells what the
rule is about, and the `of_…` modules judge settings, files, lines and running state against it.
`site_lines` names what the fix took of the site's, even if the rule asks for that.
`authselect` keeps that tool's generated lines from counting as the site's.
docs/reference/safety.md lists what counts.
"""
