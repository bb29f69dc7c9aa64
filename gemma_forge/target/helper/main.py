"""`serve` is for the controller. `restore` and `keep` let a person settle an open change."""

from __future__ import annotations

import contextlib
import sys

from .checkpoint import Checkpoints
from .server import Operations, serve


def main() -> None:
    command = sys.argv[1:]
    checkpoints = Checkpoints()
    try:
        if command == ["serve"]:
            with contextlib.suppress(EOFError, BrokenPipeError):
                serve(Operations(checkpoints))
        elif command not in (["restore"], ["keep"]):
            sys.exit(f"usage: python3 {sys.argv[0]} restore|keep")
        elif not checkpoints.claim():
            sys.exit("A gemma-forge run is working on this host. Wait until it ends.")
        elif command == ["keep"]:
            checkpoints.release()
        elif checkpoints.is_open() and (left := checkpoints.restore()):
            sys.exit("Not restored:\n" + "\n".join(map(ascii, left)))
    finally:
        checkpoints.close()
