"""Everything that can be done in a run. The agents and the no-model loop call nothing else.

The caller decides, and an operation that is unsafe or out of turn raises RefusalError. This file
lists the operations and says what each does. The work is in the modules that it hands them to.
"""

import contextlib
from collections.abc import Sequence
from typing import Never

from gemma_forge.errors import RefusalError
from gemma_forge.protocol.messages.inspection import (
    FoundLine,
    Inspect,
    Search,
    Topic,
)
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.record.change import Change, Script
from gemma_forge.record.enums import Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.applying import Applying
from gemma_forge.remediation.change import private_files
from gemma_forge.remediation.change.approval import Approvals
from gemma_forge.remediation.change.diagnosis import Diagnosis, diagnose
from gemma_forge.remediation.edits.edit import Edit
from gemma_forge.remediation.finishing import Finishing
from gemma_forge.remediation.judging import Judging
from gemma_forge.remediation.phases import (
    Assigned,
    Assignment,
    AwaitingAccount,
    Finished,
    Open,
    Phase,
    Phases,
)
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.rehearsing.rehearser import Rehearser
from gemma_forge.remediation.selection import Selector
from gemma_forge.remediation.target import Target
from gemma_forge.remediation.worker_scripts import TryResult, WorkerScripts


class Operations:
    """The operations of one run on one host, in the order of the phases that allow them."""

    def __init__(
        self,
        worklist: Worklist,
        target: Target,
        record: Record,
        approvals: Approvals,
        *,
        may_reboot: bool = False,
        rehearser: Rehearser | None = None,
    ) -> None:
        self.worklist = worklist
        self.record = record
        self._target = target
        self._rehearser = rehearser
        self._phases = phases = Phases()
        self._selection = Selector(phases, worklist, target.host, record)
        self._judging = Judging(phases, worklist, record, approvals)
        self._applying = Applying(
            phases, worklist, target, record, approvals, self._selection, self._judging, rehearser
        )
        self._scripts = WorkerScripts(
            phases, worklist, target, record, self._selection, self._applying, self._judging
        )
        self._finishing = Finishing(phases, worklist, target, record, may_reboot=may_reboot)

    # How the run stands. These change nothing.

    @property
    def phase(self) -> Phase:
        return self._phases.current

    @property
    def finished(self) -> bool:
        return isinstance(self.phase, Finished)

    @property
    def assignment(self) -> Assignment | None:
        return self.phase.assignment if isinstance(self.phase, Assigned) else None

    @property
    def open_change(self) -> Change | None:
        return self.phase.transaction.change if isinstance(self.phase, Open) else None

    @property
    def change_to_judge(self) -> Change | None:
        """Return the open change, or the harmful one that awaits the Auditor's account."""
        phase = self.phase
        return phase.transaction.change if isinstance(phase, Open | AwaitingAccount) else None

    @property
    def is_reported(self) -> bool:
        """Tell whether the evidence on the open change has been asked for."""
        return isinstance(self.phase, Open) and self.phase.is_reported

    @property
    def may_keep(self) -> bool:
        """Tell whether `keep` would accept the open change, on the evidence so far."""
        return self._judging.may_keep

    @property
    def will_reboot(self) -> bool:
        """Tell whether `finish` would reboot the host."""
        return self._finishing.will_reboot

    @property
    def has_a_person(self) -> bool:
        """Tell whether a person is there to be asked, as under `--approve`."""
        return self.record.run.options.approve

    @property
    def has_a_twin(self) -> bool:
        """Tell whether scripts and commands can be tried on a twin of the host."""
        return self._rehearser is not None

    # While the run is idle.

    def select(self, actor: Actor, names: Sequence[str], plan: str) -> Assignment:
        """Hand the named rules to the Worker.

        Only one part of a reverted batch is taken, and only related rules that need a script.
        """
        return self._selection.select(actor, names, plan)

    def defer(self, actor: Actor, name: str, reason: str) -> list[str]:
        """Give up the rules that the name or glob stands for, for this run. Return their ids."""
        return self._selection.defer_by_name(actor, name, reason)

    def defer_stuck(self, rule_ids: Sequence[str], reason: str) -> None:
        """Defer rules on which an agent is stuck, so that the run can go on with the rest."""
        self._selection.defer(Actor.INTERLOCK, rule_ids, reason)

    async def finish(self, actor: Actor, summary: str) -> None:
        """Reboot if need be, scan, and end the work. Refused if either brings new work."""
        await self._finishing.finish(actor, summary)

    async def full_scan(self) -> None:
        """Scan the whole profile, unless nothing has run on the host since the last such scan."""
        await self._finishing.full_scan()

    # Once it is finished.

    def escalate(self, rule_ids: Sequence[str], model: str) -> None:
        """Open rules that were given up again, for this larger model. The run is then idle."""
        self._finishing.escalate(rule_ids, model)

    # While rules are assigned.

    def expect_assignment(self) -> Assignment:
        """Return the assignment, and refuse if there is none."""
        return self._phases.expect_assignment()

    def task_in_hand(self) -> Task:
        """Return the assigned rule that the Worker's next script is meant for."""
        return self._selection.task_in_hand()

    async def inspect(self, what: Topic, name: str) -> str:
        """Read a fact of the host. Of a private file, only the assigned rules' lines are shown."""
        facts = await self._target.host.ask(Inspect(what, name))
        return private_files.inspected(facts, self._assigned_spec())

    async def look(self, command: str) -> str:
        """Run any command on a twin, without root, and return what it printed."""
        if not self._rehearser:
            raise RefusalError("This run has no copy of the host.")
        return await self._rehearser.look(command)

    async def reachable_ports(self) -> str:
        """List the listening ports that other hosts can reach, one on each line."""
        return (await self._target.host.ask(Inspect("ports", ""))).reachable

    async def search(self, path: str, words: str) -> list[FoundLine]:
        """Find the lines that hold the words, with the same limit for private files."""
        lines = await self._target.host.ask(Search(path, words))
        return private_files.found(lines, self._assigned_spec())

    def _assigned_spec(self) -> RuleSpec:
        rule_ids = self.assignment.rule_ids if self.assignment else ()
        return RuleSpec.of_all(self.worklist[rule_id].rule.spec for rule_id in rule_ids)

    async def diagnose(self, task: Task) -> Diagnosis:
        """Find out why a rule is open on the host as it is now."""
        return await diagnose(task, self._target)

    async def diagnosis_of_draft(self) -> Diagnosis:
        """Return why the rule in hand would still be open after the edits that have helped."""
        return await self._scripts.diagnosis_of_draft()

    async def apply_vendor_fix(self, actor: Actor) -> Change:
        """Apply and check each assigned rule's next ready fix, the vendor's or any other."""
        return await self._applying.apply_ready_fixes(actor)

    async def run_script(self, script: Script) -> Change:
        """Run a script of the Worker's, after the edits that have helped."""
        return await self._scripts.run_script(script)

    async def try_edit(self, edit: Edit) -> TryResult:
        """Try a typed edit, after the edits that have helped."""
        return await self._scripts.try_edit(edit)

    def is_repeat(self, fix: str | Edit) -> bool:
        """Tell whether a script or an edit would be refused, because it was tried before."""
        return self._scripts.is_repeat(fix)

    def awaits_account_of_harm(self) -> bool:
        """Tell whether a ready fix broke a workload, and the Worker has yet to say why or try."""
        return self._scripts.awaits_account_of_harm()

    def explain(self, why: str) -> None:
        """Record the Worker's account of its last failure, or of a ready fix's harm."""
        self._scripts.explain(why)

    def ask_site(self, actor: Actor, key: str, why: str) -> str | None:
        """Return a value of the site file. If it is not set, defer the rules that need it."""
        return self._selection.ask_site(actor, key, why)

    def give_up(self, actor: Actor, reason: str) -> Sequence[str]:
        """Defer the assigned rules for this run. Refused while one has an untried ready fix."""
        return self._selection.give_up(actor, reason)

    def abandon(self, reason: str) -> None:
        """End the assignment of a Worker that is stuck. Its rules can be selected again."""
        self._selection.abandon(reason)

    # While a change is open, or its harm awaits an account.

    async def check(self, actor: Actor) -> Change:
        """Probe the change again, revert it if it does harm, and return it with its evidence."""
        await self._judging.check_for_harm()
        return self._judging.report(actor)

    def report(self, actor: Actor) -> Change:
        """Do as `check` does without probing again, for a change that was applied just now."""
        return self._judging.report(actor)

    async def keep(self, actor: Actor, reason: str, *, is_just_checked: bool = False) -> Change:
        """Keep the change, if its evidence allows. It is probed again, unless just checked."""
        return await self._judging.keep(actor, reason, is_just_checked=is_just_checked)

    async def revert(self, actor: Actor, reason: str) -> Change:
        """Restore the host. If an interlock has done that, only record the Auditor's account."""
        return await self._judging.revert(actor, reason)

    async def watch(self, lock: contextlib.AbstractAsyncContextManager[object]) -> Never:
        """Keep asking the app while a change is open, and revert the change if the app is down.

        It holds `lock` meanwhile, so that no other operation runs at the same time.
        """
        await self._judging.watch(lock)
