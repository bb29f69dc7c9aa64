"""Everything about SCAP: the content, the scans that OpenSCAP makes with it, and their results.

SCAP content comes as a *datastream*, one XML file. Its XCCDF part lists the rules, their fixes and
the profiles that select them, and its OVAL part has the checks. The content is usually the SCAP
Security Guide (SSG). DISA's own benchmark can run beside it.

- `scanning/` runs `oscap` on the target and reads its results. Begin there, with `scanner`.
- `content/` reads what each rule asks for.
- `oval/` explains why a check fails.
- `offenders/` keeps a vendor's fix to what its rule's check fails.
- `products/` knows the supported systems.
- `files` and `archives` open the files that users bring, within limits on size and memory.
"""
