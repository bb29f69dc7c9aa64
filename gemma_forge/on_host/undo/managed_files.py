"""Decide which files an undo leaves to the programs that manage them, and does not restore.

Those programs are dnf, semodule, and generators such as `dconf update`.
"""

from __future__ import annotations

from collections.abc import Sequence

from gemma_forge.on_host.restore.planner import RestorePlan
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.tracing.steps import Step
from gemma_forge.on_host.undo import generators, policy_store
from gemma_forge.on_host.undo.fix_work import FixWork
from gemma_forge.on_host.undo.generators import Rebuild, RunCommand
from gemma_forge.on_host.undo.package_undo import PackageUndo
from gemma_forge.on_host.undo.policy_store import PolicyUndo


class ManagedFiles:
    """The files of one undo that are left to their managers, and the runs that rebuild them.

    `plan` is the undo as it would be if every file were restored from its copy. A manager is asked
    only where that plan meets later work. Elsewhere the saved files are exact, and need neither a
    repository nor a working program.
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
        self.rebuild_errors: dict[str, str] = {}  # by name: what a failed rebuild last printed

    def is_rebuilt(self, path: str) -> bool:
        """Tell whether semodule or a generator will make this file again."""
        return any(rebuild.owns(path) for rebuild in self.rebuilds)

    def is_restored_as_a_file(self, step: Step) -> bool:
        """Tell whether a fix's step is reversed as usual, with no manager's help."""
        return not (self.packages.is_left_to_dnf(step) or self.is_rebuilt(step.path))

    def made_up_steps(self) -> list[Step]:
        """List steps that no journal has recorded, but that the undo reverses like a fix's.

        They are on the SELinux store's settings, and on the copies of settings that rpm has saved.
        """
        settings = [step for policy in self._policies for step in policy.steps]
        return settings + self.packages.saved_settings

    def rebuild(self, run: RunCommand) -> list[str]:
        """Run each rebuild that has not succeeded yet, and name those that fail."""
        self.rebuild_errors = {}
        for one in (one for one in self.rebuilds if one.name not in self._done):
            if (finished := one.carry_out(run)) and finished.status:
                self.rebuild_errors[one.name] = " ".join(finished.stderr.split())[-300:]
            else:
                self._done.add(one.name)
        return list(self.rebuild_errors)
