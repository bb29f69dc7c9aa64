"""Find the files that the host's services and jobs run or load, and try them under fapolicyd."""

from __future__ import annotations

import contextlib
import glob
import itertools
import json
import os
import pkgutil
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence

from gemma_forge.on_host.probes.services import Service
from gemma_forge.on_host.store.store_dir import scratch_folder
from gemma_forge.on_host.system import cron, files, packages, processes, units
from gemma_forge.on_host.system.commands import PATH, run
from gemma_forge.on_host.system.units import commands_in
from gemma_forge.protocol.faults import Fault

PROPERTIES = "Id,MainPID,User,ExecStartPre,ExecStart,ExecStartPost,WorkingDirectory"
_TRIAL_PROGRAM = (pkgutil.get_data(__name__, "fapolicyd_trial.py") or b"").decode()
_LOADING_SECONDS = 300
MOST_FILES = 5000  # the most that are looked at under one folder
_CODE = re.compile(r"\.(py|jar|war|class|js|mjs|php|pl|pm|rb|lua|tcl|so(\.[\d.]+)?)$")
_PATH = re.compile(r"(?<![\w>])(?<!> )/[\w./@+-]+")  # in a command, and not one that it writes to
_SYSTEM = re.compile(r"/(usr/(?!local/)|s?bin/|lib(64)?/)")
# Folders that many programs share, so that a file's neighbours there say nothing.
_SHARED = re.compile(r"/([^/]*|usr/local/[^/]*|var/[^/]*|home/[^/]*)")


def is_system(path: str) -> bool:
    """Tell whether the path lies where packages put their files."""
    return bool(_SYSTEM.match(path))


def own_scripts(commands: Iterable[str]) -> list[str]:
    """List the scripts that these commands name, and that lie outside the packages' folders."""
    named = dict.fromkeys(path for command in commands for path in _PATH.findall(command))
    return [path for path in named if not is_system(path) and _is_script(path)]


def _is_script(path: str) -> bool:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(2) == b"#!" or path.endswith(".sh")
    return False


def by_account(services: Sequence[Service]) -> dict[str, set[str]]:
    """Return, for each account, the code that its services, timers and cron jobs need."""
    timers = units.show("Unit", ["*.timer"])
    timed = sorted({timer["Unit"] for timer in timers} - {""})
    found: dict[str, set[str]] = {}
    for service in (*services, *units.show(PROPERTIES, timed)):
        found.setdefault(service["User"] or "root", set()).update(_of_service(service))
    for job in cron.jobs():
        words = _PATH.findall(job.command)
        found.setdefault(job.account, set()).update(_with_neighbours(words))
    return found


def _of_service(service: Service) -> set[str]:
    """Return the code that a service's commands name, and that its process has loaded or open."""
    folder = service["WorkingDirectory"].lstrip("!-") or "/"
    commands = (c for key in service if key.startswith("Exec") for c in commands_in(service[key]))
    words = [
        os.path.join(folder, word)
        for program, *arguments in commands
        for word in (shutil.which(program, path=PATH) or program, *arguments)
    ]
    pid = int(service["MainPID"] or 0)
    loaded = [file.path for file in processes.loaded_code(pid) if not file.is_deleted]
    held = map(os.path.realpath, glob.glob(f"/proc/{pid}/fd/*"))
    return {*_with_neighbours(words), *_code_under(folder), *filter(_is_code, (*loaded, *held))}


def _is_code(path: str) -> bool:
    """Tell whether a file is a program, a script or a library.

    Its mode alone does not tell, since data is often copied with the mode 777.
    """
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.access(path, os.X_OK) and not _CODE.search(path):
            with open(path, "rb") as file:
                return file.read(4).startswith((b"#!", b"\x7fELF"))
    return os.path.isfile(path) and bool(_CODE.search(path))


def _with_neighbours(words: Iterable[str]) -> Iterator[str]:
    """Yield each word that names code, and all code in its folder or virtual environment.

    A running interpreter keeps no trace of the modules that it has read from beside a script.
    """
    for path in filter(_is_code, words):
        yield path
        folder = os.path.dirname(path)
        if os.path.isfile(f"{os.path.dirname(folder)}/pyvenv.cfg"):
            folder = os.path.dirname(folder)
        yield from _code_under(folder)


def _code_under(folder: str) -> Iterator[str]:
    """Yield the code under a folder, unless that is the system's or many programs share it."""
    if not (is_system(f"{folder}/") or _SHARED.fullmatch(folder)):
        paths = (f"{top}/{name}" for top, _, names in os.walk(folder) for name in names)
        yield from (p for p in itertools.islice(paths, MOST_FILES) if _CODE.search(p))


def unpackaged(services: Sequence[Service]) -> list[str]:
    """List the needed code that no package owns, which `trusted_paths` must therefore cover.

    The system's folders are not searched, so a stray file there shows only when it is denied.
    """
    needed = {os.path.realpath(path) for paths in by_account(services).values() for path in paths}
    own = sorted(path for path in needed if not is_system(path))
    return packages.unowned(own)


def _wait_until_fapolicyd_decides() -> bool:
    """Wait until fapolicyd enforces its rules, and tell whether it does.

    Its unit counts as started long before it has read the trust database and watches the disks.
    """
    deadline = time.monotonic() + _LOADING_SECONDS
    while (pids := processes.pids_of("fapolicyd")) and time.monotonic() < deadline:
        held = (files.text_of(path) for pid in pids for path in glob.glob(f"/proc/{pid}/fdinfo/*"))
        if any(re.search(r"(?m)^fanotify (mnt_id|sdev)", text) for text in held):
            return True
        time.sleep(0.5)
    return False


def denied(services: Sequence[Service]) -> list[Fault]:
    """Return a fault for each needed file that fapolicyd denies.

    To find out, `fapolicyd_trial` opens each file and starts each program under its own account.
    """
    if not processes.pids_of("fapolicyd"):
        return []
    if not _wait_until_fapolicyd_decides():
        return [Fault("fapolicyd has not begun to decide, so what it would deny is untested")]
    needed = {account: sorted(paths) for account, paths in by_account(services).items()}
    with scratch_folder() as folder:
        with open(f"{folder}/needed", "w") as file:
            json.dump(needed, file)
        done = run([sys.executable, "-I", "-c", _TRIAL_PROGRAM, "needed"], 600, folder)
    if done.status:
        error = done.stderr.strip()[-200:]
        return [Fault("fapolicyd may deny programs, and that cannot be tried", quote=error)]
    return [
        Fault(f"fapolicyd denies {account} {path}; add it to `trusted_paths` in the site file")
        for account, path in json.loads(done.stdout)
    ]
