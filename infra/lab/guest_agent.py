"""Run a command as root in the lab's virtual machine, through QEMU's guest agent.

Usage: guest_agent.py SOCKET PROGRAM [ARGUMENT...]. Standard input is passed on if FORGELAB_STDIN
is set. The output comes when the command has ended.
"""

import base64
import fcntl
import json
import os
import secrets
import socket
import sys
import time
from typing import Any

SILENCE_SECONDS = 20
RESET = b"\xff"  # makes the agent drop half a request, and marks where its answer begins


def ask(path: str, command: str, /, **arguments: object) -> Any:
    """The channel takes one client at a time, and may hold what was meant for an earlier one."""
    with open(f"{path}.lock", "w") as lock, socket.socket(socket.AF_UNIX) as channel:
        fcntl.flock(lock, fcntl.LOCK_EX)
        channel.settimeout(SILENCE_SECONDS)
        channel.connect(path)
        mark = secrets.randbelow(1 << 31)
        greeting = {"execute": "guest-sync-delimited", "arguments": {"id": mark}}
        channel.sendall(RESET + json.dumps(greeting).encode())
        with channel.makefile("rb") as answers:
            next(line for line in answers if str(mark).encode() in line)
            channel.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            answer = json.loads(answers.readline())
    if "error" in answer:
        raise OSError(answer["error"]["desc"])
    return answer["return"]


def main(path: str, program: str, *arguments: str) -> int:
    options: dict[str, object] = {"path": program, "arg": arguments, "capture-output": True}
    if os.environ.get("FORGELAB_STDIN"):
        options["input-data"] = base64.b64encode(sys.stdin.buffer.read()).decode()
    pid = ask(path, "guest-exec", **options)["pid"]
    began = time.monotonic()
    while not (status := ask(path, "guest-exec-status", pid=pid))["exited"]:
        time.sleep(min(0.05 + (time.monotonic() - began) / 20, 5))  # each question costs the guest
    sys.stdout.buffer.write(base64.b64decode(status.get("out-data", "")))
    sys.stderr.buffer.write(base64.b64decode(status.get("err-data", "")))
    return int(status.get("exitcode", 128 + status.get("signal", 0)))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except (OSError, StopIteration, ValueError) as error:
        sys.exit(f"lab: the guest's agent did not run the command: {error}")
