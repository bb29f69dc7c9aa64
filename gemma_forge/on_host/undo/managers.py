"""The part of an undo that goes through the programs that manage files, and not byte by byte."""

from __future__ import annotations

from collections.abc import Sequence

from gemma_forge.on_host.restore.planner import RestorePlan
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.tracing.steps import Step
from gemma_forge.on_host.undo import generators, policy_store
from gemma_forge.on_host.undo.fix_work import FixWork
from gemma_forge.on_host.undo.generators import Rebuild, Run
from gemma_forge.on_host.undo.package_undo import PackageUndo
from gemma_forge.on_host.undo.policy_store import PolicyUndo


class Managers:
    """`plan` is the undo as it would be if every file were compared.

    A manager is asked only where that plan meets later work. Elsewhere the saved files are exact,
    and need neither a repository nor a working program.
    """

    def __init__(self, works: Sequence[FixWork], plan: RestorePlan, vault: Vault) -> None:
        self.packages = PackageUndo(works, plan)
        stale = {*plan.conflicts, *plan.used, *plan.failed}
        if self.packages.is_by_name:  # the scriptlets that dnf runs will write there again
            stale |= {s.path for work in works if work.delta["packages"] for s in work.steps}
        self._policies = policy_store.needed(stale, works, vault)
        self.rebuilds: list[PolicyUndo | Rebuild] = [*self._policies, *generators.needed(stale)]
        self.obstacles = self.packages.obstacles + [
            obstacle for policy in self._policies for obstacle in policy.obstacles()
        ]
        self._done: set[str] = set()

    def is_rebuilt(self, path: str) -> bool:
        return any(rebuild.owns(path) for rebuild in self.rebuilds)

    def goes_as_a_file(self, step: Step) -> bool:
        return not (self.packages.looks_after(step) or self.is_rebuilt(step.path))

    def own_steps(self) -> list[Step]:
        """List the steps on the managers' own files, to be taken back like a fix's."""
        settings = [step for policy in self._policies for step in policy.steps]
        return settings + self.packages.saved_settings

    def rebuild(self, run: Run) -> list[str]:
        """Have each manager make its files anew, once. Returns the failures."""
        failures = []
        for one in (one for one in self.rebuilds if one.name not in self._done):
            if (finished := one.carry_out(run)) and finished.status:
                failures.append(f"{one.name}: {' '.join(finished.stderr.split())[-300:]}")
            else:
                self._done.add(one.name)
        return failures
