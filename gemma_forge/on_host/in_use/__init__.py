"""Evidence of use: signs that the host relies on something which a fix would take away.

A twin cannot show what a fix does to the kernel, to the network or in two months' time. So the host
itself is searched for signs that it forwards packets, runs programs from /tmp, and so on. A rule
that would end such a use stays open, unless the site file names it under `fix_anyway`.

Begin with `use`, which says what each kind of evidence must answer. `guard` lists the kinds, and
asks them about rules and fixes. `kernel_setting` is the base of the kinds that rely on a sysctl.
Each other module is one kind.
"""
