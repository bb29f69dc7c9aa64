"""Try fixes on a twin of the host, and find those that break its work.

docs/reference/twin.md explains it to users.

Begin with `rehearsal`, which has the whole procedure. `twin` asks the host for a twin, `timeline`
keeps the order of the fixes and can go back to any point of it, and `bisection` finds the fix at
fault. `results` has what comes of it, and `limits` the rules whose effect no twin can show.
"""
