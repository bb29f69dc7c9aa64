"""A separate program that prints which of the listed files fapolicyd denies to each account.

`programs.denied` runs it. fapolicyd's denial is the error EPERM, while a file's mode gives EACCES.
fapolicyd judges a process by its account and its program, so each try needs a new process.
"""

import ctypes
import errno
import json
import os
import pwd
import signal
import sys

_TRACE_ME = 0
_LIBC = ctypes.CDLL(None)


def _try(account: pwd.struct_passwd, path: str) -> None:
    """Become the account, open the file, and start it if it is a program."""
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.close(os.open(path, os.O_RDONLY))
    # A traced process stops before the new program's first instruction.
    is_program = os.access(path, os.X_OK) and ".so" not in os.path.basename(path)
    if is_program and _LIBC.ptrace(_TRACE_ME, 0, None, None) == 0:
        os.execv(path, [path])


def _is_denied(account: pwd.struct_passwd, path: str) -> bool:
    """Try the file in a child process, and tell whether fapolicyd denied it."""
    if not (child := os.fork()):
        status = 0
        try:
            _try(account, path)
        except OSError as error:
            status = error.errno == errno.EPERM
        finally:
            os._exit(status)
    _, status = os.waitpid(child, 0)
    if os.WIFSTOPPED(status):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return os.WIFEXITED(status) and os.WEXITSTATUS(status) == 1


def main() -> None:
    with open(sys.argv[1]) as file:
        needed = json.load(file)
    found = []
    for name, paths in needed.items():
        try:
            account = pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
        except KeyError:  # the probe of the next restart reports that
            continue
        found += [(name, path) for path in paths if _is_denied(account, path)]
    print(json.dumps(found))


if __name__ == "__main__":
    main()
