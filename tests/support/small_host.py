#!/usr/bin/python3
"""Runs on the lab, and makes it look like a small host, so that a twin meets its caps early.

The lab shares its memory and its threads with the machine that runs the tests. As lxcfs does, this
mounts files over /proc/meminfo and /proc/loadavg and keeps them up to date. The first shows 3 GB as
free at the start. The second counts each of the lab's processes as five threads.
"""

import os
import re
import subprocess
import time

FREE_KB = 3 << 20
THREADS_OF_A_PROCESS = 5

real = os.open("/proc/meminfo", os.O_RDONLY)
shown = {name: os.open(f"/run/{name}", os.O_RDWR | os.O_CREAT) for name in ("meminfo", "loadavg")}


def real_memory():
    text = os.pread(real, 1 << 16, 0).decode()
    return text, int(re.search(r"MemAvailable:\s*(\d+)", text)[1])


def update(hidden_kb):
    """Write over the files with texts of a constant length, so that no reader finds one cut."""
    text, free = real_memory()
    line = f"MemAvailable: {max(free - hidden_kb, 0):12} kB"
    os.pwrite(shown["meminfo"], re.sub("MemAvailable:.*", line, text).encode(), 0)
    threads = THREADS_OF_A_PROCESS * sum(name.isdigit() for name in os.listdir("/proc"))
    os.pwrite(shown["loadavg"], f"0.00 0.00 0.00 1/{threads:06} 1\n".encode(), 0)


hidden = real_memory()[1] - FREE_KB
update(hidden)
for name in shown:
    subprocess.run(["mount", "--bind", f"/run/{name}", f"/proc/{name}"], check=True)
while True:
    time.sleep(0.02)
    update(hidden)
