"""Find out on the twin whether a script that changes the site's own files deserves a person's look.

It becomes a proposal if all of this holds:

1. The rule's usual fix collides with the site's work. Otherwise no such change is called for.
2. Beyond its rule it changes only a few files, by their text, mode, owner or ACL.
3. It closes the rule and breaks no workload, if need be with the usual fix after it.
4. Each of those files is needed: with that one put back, point 3 no longer holds.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources

from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.rehearsal.rehearsal import Rehearsal
from gemma_forge.engine.rehearsal.results import Candidate
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.messages.changes import ReadProposedFiles, SideEffect
from gemma_forge.protocol.results import Result
from gemma_forge.record import coverage
from gemma_forge.record.events import LeftOutFix
from gemma_forge.record.proposal import Proposal
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.rehearsing import vetting, wording
from gemma_forge.remediation.rehearsing.vetting import LentTwin, Vetted
from gemma_forge.remote.diffs import FileDiff

MOST_FILES = 3
_MOST_EFFECTS = 8  # the host lists 12, so none that is forbidden is missing from so few


@dataclass(frozen=True)
class Proposing:
    """Judges one script of the Worker's for these rules."""

    lent: LentTwin
    tasks: Sequence[Task]
    fix: Fix

    async def judge(self, own: Vetted) -> Proposal | LeftOutFix:
        """Return the proposal, or why there is none. The script has just run on the twin."""
        conflict = next(filter(None, (task.state.conflict for task in self.tasks)), None)
        if not conflict or not _changes_only_files(own) or len(_paths(own)) > MOST_FILES:
            return vetting.refusal(self.fix, own.forbidden)
        if own.status:
            return self._failure(f"ended with status {own.status}", own)
        usual = None if await self._passes_now() else self._usual_fix()
        whole, vetted = self.fix, own
        if usual:
            whole = replace(self.fix, script=f"(\n{self.fix.script}\n)\n{usual.script}")
            vetted = await vetting.run(self.lent, whole, self.tasks)
            if not _changes_only_files(vetted):
                return vetting.refusal(self.fix, vetted.forbidden)
        files = await self.lent.host.ask(ReadProposedFiles(whole.script))

        findings = await self._rehearsal(whole).run()
        if findings.left_out:
            return wording.for_record(replace(findings.left_out[0], fix=self.fix))
        if not set(self.fix.rule_ids) <= set(findings.closed):
            return self._failure("did not close the rule", own)
        for path in _paths(own):
            if await self._rehearsal(_with_path_put_back(whole, path)).closes_all_without_harm():
                needless = [effect for effect in own.forbidden if _path_of(effect) == path]
                return vetting.refusal(self.fix, needless)
        missed = coverage.uncovered(findings.workloads)
        return Proposal(
            whole.script,
            conflict,
            vetted.forbidden,
            tuple(map(FileDiff.of, files)),
            usual_fix=usual.source.label if usual else None,
            workloads_kept=len(findings.workloads) - len(missed),
            uncovered=tuple(workload.name for workload in missed),
        )

    async def _passes_now(self) -> bool:
        try:
            results = await self.lent.scan(self.fix.rule_ids)
        except ScanFailedError:
            return False
        return all(results.get(rule_id) is Result.PASS for rule_id in self.fix.rule_ids)

    def _usual_fix(self) -> Fix | None:
        """Return the ready fix of the first rule that has one, although it has failed alone."""
        return next((task.fixes[0] for task in self.tasks if task.fixes), None)

    def _rehearsal(self, fix: Fix) -> Rehearsal:
        own = [Candidate(task.rule.id, [fix], spec=task.rule.spec) for task in self.tasks]
        return self.lent.rehearsal(own)

    def _failure(self, what: str, vetted: Vetted) -> LeftOutFix:
        overreach = vetting.refusal(self.fix, vetted.forbidden).overreach
        reason = f"on the twin, the script {what}" + (f", and it {overreach}" if overreach else "")
        return LeftOutFix(self.fix.rule_ids, self.fix.digest, reason, overreach=overreach or None)


def _path_of(effect: SideEffect) -> str:
    return effect.places[0].path if effect.places else effect.where


def _paths(vetted: Vetted) -> list[str]:
    return list(dict.fromkeys(map(_path_of, vetted.forbidden)))


def _changes_only_files(vetted: Vetted) -> bool:
    """Tell whether the forbidden side effects are few, and each is a change to a file."""
    of_files = (_path_of(one).startswith("/") and not one.ends_use for one in vetted.forbidden)
    return all(of_files) and len(vetted.forbidden) <= _MOST_EFFECTS


def _with_path_put_back(fix: Fix, path: str) -> Fix:
    frame = (resources.files(__package__) / "put_back.sh").read_text()
    return replace(fix, script=f"fix={shlex.quote(fix.script)} path={shlex.quote(path)}\n{frame}")
