"""Keep a vendor's fix to the offenders: the paths or accounts that the rule's own check fails.

Many vendor fixes change more than their check looks at. The one for the group of system commands,
for example, also takes the group of setgid programs that the check accepts. The narrowed script
first asks the scanner for the offenders on the host where it runs. It needs nothing of gemma-forge
there, so it does the same in a run, on the twin and in the Ansible role.

Begin with `narrowing`, which builds that script. The other files are its parts, and run on the
host. A saved plan holds their text, so any edit of one, even of a comment, makes it another fix.
"""
