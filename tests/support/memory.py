"""Measure the memory that the installed command takes."""

import re
import subprocess
import sys

# VmHWM starts anew with each program. getrusage would count the parent's peak too.
_MEASURED = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
from gemma_forge.cli.main import main
main()
"""
MOST_MEGABYTES = 500


def forge_in_little_memory(*arguments):
    """Return the ended command, which must have taken less than 500 MB."""
    argv = [sys.executable, "-c", _MEASURED, *map(str, arguments)]
    ended = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert "Traceback" not in ended.stderr
    megabytes = int(re.findall(r"VmHWM:\s+(\d+)", ended.stderr)[-1]) >> 10
    assert megabytes < MOST_MEGABYTES
    return ended
