"""Runs on the target, as root, for the whole run. Python 3.9 and its standard library only.

It is started before the first change, so the way back needs neither a new login nor sudo. Every
import is at the top of its file, because a fix may damage the library on disk.
"""
