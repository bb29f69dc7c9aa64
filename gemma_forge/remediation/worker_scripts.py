"""Run the Worker's own scripts and typed edits. Both count against one budget.

They differ in who judges one that ran and was not enough. A script goes to the Auditor. A *try*,
which is a typed edit, is reverted at once, and the Worker goes on. Services load a try only after
the scanner and the readers of settings accept it, so a try that fails and changed only files has
cost no outage.
"""

from dataclasses import dataclass, replace

from gemma_forge.errors import RefusalError
from gemma_forge.protocol.fix import in_sequence
from gemma_forge.protocol.privacy import HIDDEN_WORD
from gemma_forge.record import events
from gemma_forge.record.change import Change, Script, State
from gemma_forge.record.enums import Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.applying import Applying
from gemma_forge.remediation.change import transaction
from gemma_forge.remediation.change.approval import objection
from gemma_forge.remediation.change.diagnosis import Diagnosis, broken_workloads, diagnose
from gemma_forge.remediation.edits.edit import Edit, as_script
from gemma_forge.remediation.judging import Judging
from gemma_forge.remediation.phases import Draft, Phases
from gemma_forge.remediation.planning import refusals
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.selection import Selector
from gemma_forge.remediation.target import Target


class RepeatedScriptError(RefusalError):
    """The script has failed before, on the host or on a twin, or a person has declined it."""


@dataclass(frozen=True)
class TryResult:
    """What came of a typed edit."""

    change: Change
    found: Diagnosis | None = None  # with the try in place, if it ran well and was not enough


@dataclass(frozen=True)
class WorkerScripts:
    """Refuses or runs each script, and keeps the draft of the edits that have helped."""

    phases: Phases
    worklist: Worklist
    target: Target
    record: Record
    selection: Selector
    applying: Applying
    judging: Judging

    async def run_script(self, script: Script) -> Change:
        return await self._apply(self._after_draft(script))

    async def try_edit(self, edit: Edit) -> TryResult:
        earlier = self.phases.expect_assignment().draft.edits
        if edit in earlier:
            raise RefusalError("You have made this edit already. Make the next one.")
        task = self.selection.task_in_hand()
        await self.diagnosis_of_draft()  # the try is compared with the host as it is before
        change = await self._apply(as_script([*earlier, edit]))
        left_out = task.state.selection.left_out.get(change.fixes[0].digest)
        if left_out and left_out.broken and not edit.is_of_a_file:
            return self._keep_in_draft(change, edit)
        if change.state is not State.OPEN:
            return TryResult(change)
        if not change.evidence.overreach:
            change = await self.judging.examine()
        if change.effective and not (change.evidence.overreach or change.harm):
            await self.judging.load_and_probe()
            change = self.judging.report(Actor.WORKER)
            if not change.harm:
                return TryResult(change)
        return await self._revert_try(change, task, edit)

    def is_repeat(self, fix: str | Edit) -> bool:
        earlier = self.phases.expect_assignment().draft.edits
        if isinstance(fix, str):
            return bool(self.worklist.why_not_again(self._after_draft(Script(fix, "")).fix))
        return fix in earlier or bool(self.worklist.why_not_again(as_script([*earlier, fix]).fix))

    async def diagnosis_of_draft(self) -> Diagnosis:
        draft = self.phases.expect_assignment().draft
        if draft.diagnosis:
            return draft.diagnosis
        found = await diagnose(self.selection.task_in_hand(), self.target)
        self.phases.revise(replace(draft, diagnosis=found))
        return found

    def explain(self, why: str) -> None:
        assignment, why = self.phases.expect_assignment(), " ".join(why.split())
        tried = self.worklist[assignment.rule_ids[0]].own_tries
        if self.awaits_account_of_harm():
            self.record.add(events.Note(actor=Actor.WORKER, text=why))
            self.phases.revise(replace(assignment.draft, is_harm_explained=True))
        elif tried and not tried[-1].verdict.explanation:
            transaction.explain(self.record, tried[-1], why)
        else:
            raise RefusalError("No failure waits for an explanation.")

    def awaits_account_of_harm(self) -> bool:
        task, draft = self.selection.task_in_hand(), self.phases.expect_assignment().draft
        return bool(task.state.broken_workloads) and not (task.own_tries or draft.is_harm_explained)

    def _after_draft(self, script: Script) -> Script:
        """Put the edits that have helped in front of a script."""
        if not (edits := self.phases.expect_assignment().draft.edits):
            return script
        steps = as_script(edits)
        fix = in_sequence(steps.fix, script.fix)
        return replace(script, fix=fix, summary=f"{steps.summary}; {script.summary}")

    async def _apply(self, script: Script) -> Change:
        """Apply a whole script, unless it is not allowed."""
        for rule_id in self.phases.expect_assignment().rule_ids:
            refusals.check_tries_left(self.worklist, rule_id)
        if HIDDEN_WORD in script.fix:
            raise RefusalError(
                f"{HIDDEN_WORD} is not in the file. Replace only words that you see."
            )
        if why := objection(script.fix):
            raise RefusalError(why)
        if why := self.worklist.why_not_again(script.fix):
            raise RepeatedScriptError(why)
        change = await self.applying.apply_script(script)
        if change.verdict.left_out:
            await self._read_broken_workloads()
        return change

    async def _read_broken_workloads(self) -> None:
        """Add to the draft's diagnosis what a script has just broken on the twin."""
        found = await broken_workloads(self.selection.task_in_hand(), self.target)
        diagnosis = replace(await self.diagnosis_of_draft(), workloads=found)
        self.phases.revise(replace(self.phases.expect_assignment().draft, diagnosis=diagnosis))

    def _keep_in_draft(self, change: Change, edit: Edit) -> TryResult:
        """Let the next edit add to one that failed on the twin, as a firewall needs its ports.

        The two are rehearsed together before either reaches the host.
        """
        nothing_unmet = Diagnosis()
        self.phases.revise(
            Draft((*self.phases.expect_assignment().draft.edits, edit), nothing_unmet)
        )
        return TryResult(transaction.note_that_it_helped(self.record, change), nothing_unmet)

    async def _revert_try(self, change: Change, task: Task, edit: Edit) -> TryResult:
        """Revert a try that was not enough. If it has helped, it joins the draft."""
        phase = self.phases.expect_open()
        draft, found = phase.assignment.draft, await self._what_is_left(change, task, edit)
        is_nearer = found and draft.diagnosis and found.is_nearer_than(draft.diagnosis)
        reason = _why_not(change)
        if is_nearer and not change.evidence.overreach:
            phase.transaction.note_that_it_helped()
            draft, reason = Draft((*draft.edits, edit), found), f"it helps, but {reason}"
        change = await self.judging.revert(Actor.WORKER, reason, State.FAILED)
        self.phases.revise(draft)
        return TryResult(change, found)

    async def _what_is_left(self, change: Change, task: Task, edit: Edit) -> Diagnosis | None:
        """Find out what the rule still lacks while the failed try is in place, if that can help."""
        if not change.harm:
            return None if change.evidence.overreach else await diagnose(task, self.target)
        # A scan would prolong the outage. But a new service may need only one more edit to do no
        # harm, as a firewall needs its ports, so such an edit counts as leaving nothing unmet.
        differences = change.evidence.differences
        is_promising = change.effective or (differences and differences.firewall)
        if not edit.is_of_a_file and is_promising and not change.evidence.fault:
            return Diagnosis()
        return None


def _why_not(change: Change) -> str:
    """Say why a try cannot stay."""
    if change.harm:
        return f"it broke the host: {change.harm}"
    if change.evidence.overreach:
        return f"it goes beyond its rule: it {change.evidence.overreach}"
    if change.evidence.overridden:
        return f"it is not in force: {next(iter(change.evidence.overridden.values()))}"
    if change.evidence.differences and not any(names for _, names in change.evidence.differences):
        return "it changed nothing"
    return "the scanner still fails the rule"
