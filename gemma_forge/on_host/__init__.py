"""The helper: everything that runs on the target, as root, on Python 3.9's standard library.

It is started before the first change, so a restore needs neither a new login nor sudo. Every
import is at the top of its file, because a fix may damage the library on disk.

Begin with `main` for its entry points, and `handlers` for what the controller can ask of it.
"""
