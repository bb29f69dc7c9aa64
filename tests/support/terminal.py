"""The installed command on a real terminal."""

import contextlib
import json
import os
import pty
import re
import select
import subprocess
import termios
import time

_ESCAPE = re.compile(rb"\x1b(\[[0-9;?]*[A-Za-z]|\(B)")


class Terminal:
    def __init__(self, descriptor, process):
        self.process = process
        self._descriptor, self._drawn = descriptor, b""

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def read_until(self, is_there, seconds=180):
        """Returns what was drawn since the last call, without escapes."""
        deadline = time.monotonic() + seconds
        while not is_there(shown := _ESCAPE.sub(b"", self._drawn).decode(errors="replace")):
            assert time.monotonic() < deadline, shown
            if select.select([self._descriptor], [], [], 0.1)[0]:
                self._drawn += os.read(self._descriptor, 1 << 16)
            else:
                assert self.process.poll() is None or is_there(shown), shown
        self._drawn = b""
        return shown

    def answer(self, question, reply):
        shown = self.read_until(lambda shown: question in shown)
        self.type(f"{reply}\n")
        return shown

    def json_at_the_end(self):
        self.read_until(lambda _: self.process.poll() is not None)
        return json.loads(self.process.stdout.read())


@contextlib.contextmanager
def on_a_terminal(*argv, size=(50, 100), **environment):
    """Standard output is a pipe."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, size)
    with subprocess.Popen(
        ["setsid", "--ctty", *argv],
        env=os.environ | {"TERM": "xterm"} | environment,
        stdin=theirs,
        stderr=theirs,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
