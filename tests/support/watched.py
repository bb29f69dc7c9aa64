"""`python watched.py ARGS...`: the command, logging each address and program that it reaches."""

import os
import sys

log = open("reached.log", "w", buffering=1)  # noqa: SIM115


def note(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and arguments[1]:
        print(*arguments[1][:2], sep=":", file=log)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        print("lookup", arguments[0], file=log)
    elif event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
        print("program", os.path.basename(arguments[0]), file=log)
    elif event == "import" and arguments[0] in ("grpc", "hf_xet"):
        print("library with sockets of its own", arguments[0], file=log)


sys.addaudithook(note)

from gemma_forge.cli.main import main  # noqa: E402

main()
