"""Read what a workload runs: its job or its unit, and the site's scripts that those call."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gemma_forge.on_host.inspection import masking, privacy, search
from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import cron, ports, processes, units
from gemma_forge.protocol.messages.inspection import FoundLine, WorkloadSource
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.workloads import Origin

_MOST_LINES = 25  # of each file
_MOST_SCRIPTS = 2
_UNIT_PROPERTIES = f"User,FragmentPath,DropInPaths,{units.START_PROPERTIES}"
_HOW_IT_RUNS = re.compile(r"Exec|User|Group|Supplementary|UMask|WorkingDirectory|PAMName")


def read(origin: Origin) -> WorkloadSource:
    if origin.job:
        return _of_job(origin.job)
    unit = origin.unit or _unit_on_port(origin.port)
    return _of_unit(unit) if unit else WorkloadSource()


def _of_job(place: Place) -> WorkloadSource:
    for job in (*cron.jobs(), *cron.periodic_scripts()):
        if Place(job.path, job.line) == place:
            own = [line for line in _lines_of(job.path) if line.number == job.line]
            return WorkloadSource((job.account,), (*own, *_scripts_in([job.command])))
    return WorkloadSource()


def _of_unit(name: str) -> WorkloadSource:
    """Read a unit. A package's own file is left out, since that is not the site's to change."""
    [unit] = units.show(_UNIT_PROPERTIES, [name])
    paths = [unit["FragmentPath"], *unit["DropInPaths"].split()]
    own = (line for path in paths if not programs.is_system(path) for line in _lines_of(path))
    commands = units.start_commands(unit)
    lines = (*(line for line in own if _HOW_IT_RUNS.match(line.text)), *_scripts_in(commands))
    return WorkloadSource(_accounts_of(name) or (unit["User"] or "root",), lines)


def _unit_on_port(port: int) -> str | None:
    sockets = (one for one in ports.listening(with_programs=True) if one.port == port)
    found = (processes.service_of(pid) for one in sockets for pid in one.pids)
    return next(filter(None, found), None)


def _accounts_of(unit: str) -> tuple[str, ...]:
    """Name the accounts under which the unit's processes run."""
    return tuple(sorted({one.account for one in processes.of_services() if one.unit == unit}))


def _scripts_in(commands: Iterable[str]) -> Iterator[FoundLine]:
    """Yield the first lines of the site's own scripts that these commands name."""
    for path in programs.own_scripts(commands)[:_MOST_SCRIPTS]:
        yield from _lines_of(path)[:_MOST_LINES]


def _lines_of(path: str) -> list[FoundLine]:
    """Return a file's lines. Private commands are masked, and other private lines left out."""
    lines = search.lines(path, "") if os.path.isfile(path) else ()
    if privacy.is_job_or_private_script(path):
        return [replace(line, text=masking.masked(line.text)) for line in lines]
    return [line for line in lines if not line.is_private]
