"""A rehearser for the host in memory. A script with the word `breaks` fails on its twin.

So does a model's script with the word `stray`.
"""

from dataclasses import replace

from gemma_forge.engine.rehearsal.results import Effect, Findings, LeftOut
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.messages.changes import SideEffect
from gemma_forge.protocol.workloads import Workload, WorkloadKind
from gemma_forge.remediation.rehearsing import vetting
from gemma_forge.remediation.rehearsing.rehearser import Rehearser, TwinResult

DUMP = Workload(1, "the job /etc/cron.d/dump", WorkloadKind.JOB)
WEB = Workload(2, "port 80/tcp", WorkloadKind.PORT)
SYNC = Workload(3, "the job /etc/cron.d/sync", WorkloadKind.JOB, Fault("fails", "no route"))
ERROR = "This account is not available"


class StandInRehearser(Rehearser):
    """Only the work on the twin is replaced. What it finds is recorded by the product's code."""

    async def look(self, command):
        return f"the twin ran {command}"

    async def _rehearse(self, candidates, *, is_first=False):
        machine = self.target.host._transport
        broken = replace(DUMP, fault=Fault("fails", f"{ERROR}{machine.noise}"))
        passed, left_out, refused = [], [], []
        for candidate in candidates:
            for fix in candidate.fixes:
                if "stray" in fix.script.split() and fix.source.is_by_model:
                    refused.append(vetting.refusal(fix, [SideEffect("changes /etc/site", True)]))
                    continue
                if "breaks" not in fix.script.split():
                    passed.append(fix)
                    break
                left_out.append(LeftOut(fix, (broken,), Effect()))
        closed = tuple(rule_id for fix in passed for rule_id in fix.rule_ids)
        workloads = getattr(machine, "workloads", (DUMP, WEB, SYNC))
        return TwinResult(Findings(workloads, tuple(passed), tuple(left_out), closed), refused)
