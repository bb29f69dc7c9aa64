"""A host in memory that has a twin. The twin is a second fake host, with saved states.

Beside the words of `fake_host`, a script may have `breaks` (the nightly job fails) and `crash` (the
twin ends).
"""

import copy
import json
from dataclasses import replace

from gemma_forge.protocol import codec
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.link import HelperError, Router
from gemma_forge.protocol.messages import (
    changes,
    in_use,
    inspection,
    offenders,
    probing,
    session,
    undo,
)
from gemma_forge.protocol.messages.changes import RunFix
from gemma_forge.protocol.messages.session import Capacity, Completed, ReadCapacity, RunCommands
from gemma_forge.protocol.messages.twin import (
    HOST_STATE,
    AskTwin,
    BootTwin,
    ExerciseWorkloads,
    FindWorkloads,
    ForgetTwinState,
    LookForOutage,
    SaveTwin,
    StartTwin,
    StopTwin,
)
from gemma_forge.protocol.workloads import Workload, WorkloadKind
from gemma_forge.run import connection
from tests.support.machine import Machine, MachineScanner
from tests.support.site import Site

JOB = Workload(0, "the nightly job", WorkloadKind.JOB)
UNCOVERED = Workload(1, "the upload", WorkloadKind.JOB, Fault("needs the network"))
_REQUESTS = {
    name: value
    for module in (changes, in_use, inspection, offenders, probing, session, undo)
    for name, value in vars(module).items()
}


class MachineWithTwin(Machine):
    def __init__(self, fixes, **machine):
        super().__init__(fixes, **machine)
        self.twin = Machine(fixes, **machine)
        self.no_twin = None  # why none can be made
        self.only_on_twin = {}  # the results in which the untouched twin differs from the host
        self.states = []  # empty while there is no twin
        self.is_twin_running = False

    async def ask(self, request):
        if isinstance(request, AskTwin):
            return await self._pass_on(request)
        router = Router(
            [
                StartTwin.answered_by(self.start_twin),
                StopTwin.answered_by(lambda _: self.states.clear()),
                BootTwin.answered_by(self.boot_twin),
                ForgetTwinState.answered_by(lambda _: None),
                SaveTwin.answered_by(self.save_twin),
                FindWorkloads.answered_by(lambda _: (JOB, UNCOVERED)),
                ExerciseWorkloads.answered_by(self.exercise),
                LookForOutage.answered_by(lambda _: ()),
            ]
        )
        if router.answers(type(request).__name__):
            return router.answer(request)
        return await super().ask(request)

    def start_twin(self, _):
        if not self.no_twin:
            self.states = [copy.deepcopy(self.state)]
            self.states[HOST_STATE]["results"] |= self.only_on_twin
        return self.no_twin

    def boot_twin(self, request):
        self.twin.state, self.twin.saved = copy.deepcopy(self.states[request.state]), None
        self.twin.boot += " again"
        self.is_twin_running = True

    def save_twin(self, _):
        self.states.append(copy.deepcopy(self.twin.state))
        return len(self.states) - 1

    def exercise(self, request):
        if JOB.number in request.numbers and "breaks" in " ".join(self.twin.state["ran"]).split():
            return (replace(JOB, fault=Fault("ends with status 1")),)
        return ()

    async def _pass_on(self, asked):
        request = codec.from_json(_REQUESTS[asked.name], json.loads(asked.fields))
        is_plain_fix = isinstance(request, RunCommands) and "fix.sh" in request.inputs
        script = (
            request.inputs["fix.sh"].decode() if is_plain_fix else getattr(request, "script", "")
        )
        if "crash" in script.split():
            self.is_twin_running = False
        if not self.is_twin_running:
            raise HelperError(self.name, "no twin is running")
        if isinstance(request, ReadCapacity):
            reply = Capacity(1, 1)
        elif is_plain_fix:
            self.twin.saved = self.twin.state  # the fake runs a fix only under a checkpoint
            reply = (Completed(self.twin.run_fix(RunFix(script, FixSource.VENDOR)).status),)
            self.twin.saved = None
        else:
            reply = await self.twin.ask(request)
        return json.dumps(codec.encode(request.reply_type(), reply))


class ScannerWithTwin(MachineScanner):
    """Scans a `MachineWithTwin`, or its twin."""

    def for_twin(self, _=None):
        return _TwinScanner(self._machine.twin.client())

    async def scan(self, only=(), on=None):
        return await (self.for_twin() if on else super()).scan(only)


def site_with_twin(monkeypatch, fixes, **machine):
    async def scanner_for(host, *_):
        return ScannerWithTwin(host)

    site = Site(monkeypatch, fixes)
    stig_ids = {rule_id: [stig_id] for rule_id, stig_id in site.stig_ids.items()}
    site.machine = MachineWithTwin(fixes, stig_ids=stig_ids, **machine)
    monkeypatch.setattr(connection, "scanner_for", scanner_for)
    return site


class _TwinScanner(MachineScanner):
    async def scan(self, only=(), on=None):
        return await super().scan(only)
