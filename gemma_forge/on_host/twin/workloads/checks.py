"""The site's own checks: its health command, and the `checks` of the site file."""

from __future__ import annotations

from dataclasses import dataclass

from gemma_forge.on_host.system import commands
from gemma_forge.on_host.twin.workloads import common
from gemma_forge.on_host.twin.workloads.common import HostFacts, Observation
from gemma_forge.protocol.workloads import WorkloadKind


@dataclass(frozen=True)
class Check:
    key: str

    kind = WorkloadKind.CHECK

    @property
    def name(self) -> str:
        return f"the check `{self.key}`"

    def attempt(self, facts: HostFacts) -> Observation:
        """Run the check as root. Only its exit status counts."""
        script = common.script_file(facts.settings.checks[self.key])
        return Observation(common.observed(commands.run(["bash", script], common.NO_LIMIT)).fault)


def find(facts: HostFacts) -> list[Check]:
    return [Check(key) for key in facts.settings.checks]
