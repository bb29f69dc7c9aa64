"""Take the twin through its workloads, and compare how each goes with its baseline."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from gemma_forge.on_host.twin.machine import Machine
from gemma_forge.on_host.twin.resident_messages import (
    Attempt,
    FinishBoot,
    ListWorkloads,
    WaitUntilIdle,
)
from gemma_forge.on_host.twin.wire import PeerGoneError, PeerSilentError
from gemma_forge.on_host.twin.workloads import ports
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.on_host.twin.workloads.ports import Port
from gemma_forge.on_host.twin.workloads.registry import AnyWorkload, origin_of
from gemma_forge.on_host.twin.workloads.services import Service
from gemma_forge.on_host.twin.workloads.web import WebRequest
from gemma_forge.protocol.faults import Fault, FaultKind
from gemma_forge.protocol.messages.twin import NoTwin
from gemma_forge.protocol.workloads import Workload, WorkloadKind

_FIRST_PORT_SECONDS = 10
_USUAL_SECONDS = 60  # the time limit of all but jobs and checks
_QUICK_SECONDS = 0.2  # a slower request is not made after every fix
_RESTART_PAUSES = (0.5, 1, 1.5)  # a fix may have restarted the service
_OF_THE_SITE = (WorkloadKind.JOB, WorkloadKind.CHECK)


class _Known(NamedTuple):
    """A workload, and how it went on the untouched twin."""

    workload: AnyWorkload
    baseline: Observation
    seconds: float


class Exercise:
    """Knows the workloads of one host, and what a boot of its twin must wait for."""

    def __init__(self, machine: Machine, facts: HostFacts) -> None:
        self._machine = machine
        self._facts = facts
        self._covered: dict[int, _Known] = {}  # by number, in the order in which they run
        # Also the uncovered ones, if they end: a job may write its file, and fail to send it away.
        self._jobs: dict[int, _Known] = {}
        # The jobs that also work a second time, and how that went. In that round each job sees what
        # all others have written, as the one at 1:00 sees the file of 23:00.
        self._second_runs: dict[int, _Known] = {}
        self._awaited = ports.find(facts)
        self._port_seconds: float = _FIRST_PORT_SECONDS
        self._last_port_seconds = 0.0
        self._kept_off: list[str] = []  # units that hang in a twin

    def boot(self, state: int) -> NoTwin | None:
        """Boot a state, and wait until its services answer. Say why if that fails."""
        machine = self._machine
        try:
            machine.boot(state, self._kept_off)
            booted = machine.resident.ask(
                FinishBoot(self._facts, self._awaited, self._port_seconds)
            )
        except PeerGoneError:
            return self._no_boot()
        if booted.is_in_emergency:
            return self._no_boot()
        self._last_port_seconds = booted.port_seconds
        own = (known.workload for known in self._covered.values())
        needed = {one.unit for one in own if isinstance(one, Service)}
        if stuck := sorted(set(booted.stuck_units) - needed - set(self._kept_off)):
            self._kept_off += stuck
            return self.boot(state)  # stopping them has also stopped the units that need them
        return None

    def find(self) -> tuple[Workload, ...]:
        """Find and exercise all workloads of the running twin, and take that as their baseline."""
        self._port_seconds = 2 * self._last_port_seconds + 2
        found = dict(enumerate(self._machine.resident.ask(ListWorkloads(self._facts))))
        self._covered, self._jobs, results = {}, {}, []
        for number, workload in found.items():
            known = self._measure(workload)
            if not known.baseline.fault:
                self._covered[number] = known
            elif workload in self._awaited:  # no later boot waits for this port
                self._awaited = [port for port in self._awaited if port != workload]
            if workload.kind is WorkloadKind.JOB and self._machine.is_running:
                self._jobs[number] = known
            results.append(Workload(number, workload.name, workload.kind, known.baseline.fault))
            if not self._machine.is_running:
                self._start_over(before=number)
        self._second_runs = {}
        for number in sorted(self._jobs.keys() & self._covered.keys()):
            if not (known := self._measure(found[number])).baseline.fault:
                self._second_runs[number] = known
            if not self._machine.is_running:
                self._start_over(before=len(found))
        return tuple(results)

    def broken(self, numbers: Collection[int]) -> tuple[Workload, ...]:
        """Exercise these workloads, after the jobs that come before them. Return the broken."""
        first_runs = {**self._jobs, **self._covered}
        turns = [(n, first_runs[n]) for n in sorted({*numbers, *self._jobs})]
        turns += self._second_runs.items()
        found: dict[int, Workload] = {}
        reached = 0  # the jobs with a lower number have run
        for index, (number, known) in enumerate(turns):
            if not any(later in numbers and later not in found for later, _ in turns[index:]):
                break
            if number in found:
                continue
            if index and not self._machine.is_running:
                self._start_over(before=reached, without=list(found))
            if (result := self._compare(number, known)).fault and number in numbers:
                found[number] = result
            if self._machine.is_running:
                reached = max(reached, number + 1)
        return tuple(found[number] for number in sorted(found))

    def outage(self, numbers: Collection[int], *, when_idle: bool) -> tuple[Workload, ...]:
        """Ask each port, and make one quick request on each. Return those that keep failing."""
        machine = self._machine
        if when_idle:
            machine.resident.ask(WaitUntilIdle())
        if not machine.is_running:
            raise OSError(f"it {machine.excess or 'shuts the twin down'}")
        failing = self._failing(self._quick(numbers))
        for pause in _RESTART_PAUSES:
            if all(one.fault and one.fault.kind is FaultKind.PORT_BLOCKED for one in failing):
                break  # no restart would end that
            time.sleep(pause)
            failing = self._failing([one.number for one in failing])
        return tuple(failing)

    def _failing(self, numbers: Sequence[int]) -> list[Workload]:
        results = (self._compare(number, self._covered[number]) for number in numbers)
        return [one for one in results if one.fault]

    def _quick(self, numbers: Collection[int]) -> list[int]:
        own = {number: self._covered[number] for number in sorted(numbers)}
        requests: dict[int, int] = {}  # by port, the first one
        for number, known in own.items():
            if isinstance(known.workload, WebRequest) and known.seconds < _QUICK_SECONDS:
                requests.setdefault(known.workload.port, number)
        asked = [number for number, known in own.items() if isinstance(known.workload, Port)]
        return [*asked, *requests.values()]

    def _measure(self, workload: AnyWorkload) -> _Known:
        began = time.monotonic()
        seen = self._attempt(workload, self._time_limit(workload, 0))
        return _Known(workload, seen, time.monotonic() - began)

    def _compare(self, number: int, known: _Known) -> Workload:
        workload, baseline, seconds = known
        seen = self._attempt(workload, self._time_limit(workload, seconds))
        fault = seen.regression_from(baseline)
        origin = origin_of(workload) if fault else None
        return Workload(number, workload.name, workload.kind, fault, origin)

    def _time_limit(self, workload: AnyWorkload, usual_seconds: float) -> float:
        """Return how long a workload may take. One that has worked gets ample room."""
        limit = (
            self._facts.settings.job_seconds if workload.kind in _OF_THE_SITE else _USUAL_SECONDS
        )
        return max(limit, 3 * usual_seconds)

    def _attempt(self, workload: AnyWorkload, seconds: float) -> Observation:
        """Exercise one workload. If it hangs or passes a limit, the twin is halted."""
        machine = self._machine
        try:
            seen = machine.resident.ask(Attempt(workload, self._facts, seconds))
        except PeerGoneError as error:
            why = "shuts the twin down"
            if isinstance(error, PeerSilentError):
                why = f"does not end within {seconds:.0f} s"
            seen = Observation(Fault(machine.excess or why))
            machine.halt()
        except OSError as error:
            seen = Observation(Fault("cannot be tried", quote=str(error)))
        if isinstance(workload, Port) and not seen.fault:
            return replace(seen, fault=workload.fault_from_outside())
        return seen

    def _start_over(self, before: int, without: Sequence[int] = ()) -> None:
        """Boot the same state again after a workload has ended the twin, and rerun earlier jobs."""
        if no_twin := self.boot(self._machine.state):
            raise OSError(no_twin.cause)
        for number, (workload, _, seconds) in self._jobs.items():
            if number < before and number not in without:
                self._attempt(workload, self._time_limit(workload, seconds))
                if not self._machine.is_running:
                    self._start_over(before, [*without, number])
                    return

    def _no_boot(self) -> NoTwin:
        machine = self._machine
        if machine.guard.is_audit_limit_spent:
            cause = "the host's audit log has grown too much while twins ran"
            cure = (
                "Run when the host is quieter, or find the rule that logs so much (`aureport -k`)"
            )
        elif machine.excess:
            cause = f"the twin's boot {machine.excess}"
            cure = "Make room on the host, or list its largest services under `never_run`"
        else:
            cause, cure = "the twin does not boot", "Mend what its log shows"
        no_twin = NoTwin(cause, cure, machine.log())
        machine.halt()
        return no_twin
