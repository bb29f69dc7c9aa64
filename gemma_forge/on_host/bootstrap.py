"""Start the helper from a zip on standard input. The controller runs this with `python3 -c`."""

import os
import runpy
import sys

sys.stdout.write("\nforge-helper-ready\n")
sys.stdout.flush()
archive = os.memfd_create("forge-helper")
os.write(archive, sys.stdin.buffer.read(int(sys.argv[1])))
sys.argv[1:] = ["serve"]
sys.stdout.write("forge-helper-loaded\n")
sys.stdout.flush()
runpy.run_path(f"/proc/self/fd/{archive}", run_name="__main__")
