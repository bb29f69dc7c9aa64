"""Find out on the twin whether a script that changes the site's own files deserves a person's look.

It becomes a proposal if all of this holds:

1. The rule's usual fix collides with the site's work. Otherwise no such change is called for.
2. Beyond its rule it changes only a few files, and no package, service or firewall.
3. It closes the rule and breaks no workload, if need be with the usual fix after it.
4. Each of those files is needed: with that one put back, point 3 no longer holds.
"""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import resources

from gemma_forge.engine.inputs import ScanFailedError
from gemma_forge.engine.rehearsal.limits import why_not_rehearsed
from gemma_forge.engine.rehearsal.rehearsal import Rehearsal
from gemma_forge.protocol.fix import Fix, in_sequence
from gemma_forge.protocol.messages.changes import ChangedFile, ReadProposedFiles, SideEffect
from gemma_forge.protocol.results import Result
from gemma_forge.record import coverage
from gemma_forge.record.events import LeftOutFix
from gemma_forge.record.proposal import Proposal
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.rehearsing import vetting, wording
from gemma_forge.remediation.rehearsing.vetting import LentTwin, Vetted
from gemma_forge.remote.diffs import FileDiff

MOST_FILES = 3
_MOST_EFFECTS = 8  # below the 12 at which the host cuts its list off, so the person sees them all


@dataclass(frozen=True)
class Proposing:
    """Judges one script of the Worker's for these rules."""

    lent: LentTwin
    tasks: Sequence[Task]
    fix: Fix

    async def judge(self, vetted: Vetted) -> Proposal | LeftOutFix:
        """Return the proposal, or why there is none. The script has just run on the twin."""
        if not (self._conflict and _changes_only_files(vetted)) or len(_paths(vetted)) > MOST_FILES:
            return vetting.refusal(self.fix, vetted.forbidden)
        if vetted.status:
            return vetting.failure(self.fix, vetted)
        usual = None if await self._passes_now() else self._usual_fix()
        if not usual:
            return await self._judge_whole(self.fix, vetted, vetted, None)
        whole = replace(self.fix, script=in_sequence(self.fix.script, usual.script))
        of_whole = await vetting.run(self.lent, whole, self.tasks)
        if not _changes_only_files(of_whole):
            return vetting.refusal(self.fix, of_whole.forbidden)
        return await self._judge_whole(whole, of_whole, vetted, usual)

    async def _judge_whole(
        self, whole: Fix, of_whole: Vetted, of_workers_part: Vetted, usual: Fix | None
    ) -> Proposal | LeftOutFix:
        """Check points 3 and 4. The whole script has just run on the twin."""
        files = await self.lent.host.ask(ReadProposedFiles(whole.script, _paths(of_whole)))
        rehearsal = await self._rehearsal(whole)
        findings = await rehearsal.run()
        if findings.left_out:
            return wording.for_record(replace(findings.left_out[0], fix=self.fix))
        if not set(self.fix.rule_ids) <= set(findings.closed):
            return self._not_closed(of_workers_part)
        if needless := await self._needless_effects(whole, of_workers_part):
            return vetting.refusal(self.fix, needless)
        missed = coverage.uncovered(findings.workloads)
        return Proposal(
            whole.script,
            self._conflict,
            of_whole.forbidden,
            tuple(map(_diff, files)),
            usual_fix=usual.source.label if usual else None,
            workloads_kept=len(findings.workloads) - len(missed),
            uncovered=tuple(workload.name for workload in missed),
        )

    @property
    def _conflict(self) -> str:
        """Say how the usual fix collides with the site's work. It is empty if no twin can show."""
        if any(why_not_rehearsed(task.rule.id) for task in self.tasks):
            return ""
        return next(filter(None, (task.state.conflict for task in self.tasks)), "")

    async def _needless_effects(self, whole: Fix, vetted: Vetted) -> list[SideEffect]:
        """Return the side effects on the first file that the fix could do without."""
        for path in _paths(vetted):
            without_it = await self._rehearsal(_with_path_put_back(whole, path))
            if await without_it.closes_all_without_harm():
                return [effect for effect in vetted.forbidden if _path_of(effect) == path]
        return []

    async def _passes_now(self) -> bool:
        try:
            results = await self.lent.scan(self.fix.rule_ids)
        except ScanFailedError:
            return False
        return all(results.get(rule_id) is Result.PASS for rule_id in self.fix.rule_ids)

    def _usual_fix(self) -> Fix | None:
        """Return the ready fix that has failed alone on a twin, or else the rules' first one."""
        fixes = [(task, fix) for task in self.tasks for fix in task.fixes]
        left_out = [fix for task, fix in fixes if fix.digest in task.state.selection.left_out]
        return next(iter(left_out or [fix for _, fix in fixes]), None)

    async def _rehearsal(self, fix: Fix) -> Rehearsal:
        own = [task.candidate([fix]) for task in self.tasks]
        return await self.lent.rehearsal(own)

    def _not_closed(self, vetted: Vetted) -> LeftOutFix:
        overreach = vetting.overreach_of(vetted.forbidden)
        reason = "on the twin, the script did not close the rule"
        reason += f", and it {overreach}" if overreach else ""
        return LeftOutFix(
            self.fix.rule_ids, self.fix.digest, reason, is_ready=False, overreach=overreach or None
        )


async def refusal_if_stale(lent: LentTwin, fix: Fix, proposal: Proposal) -> LeftOutFix | None:
    """Refuse an accepted proposal that would now change the site's files otherwise than it showed.

    Its script has just run on the twin.
    """
    paths = [_path_of(effect) for effect in proposal.side_effects]
    now = map(_diff, await lent.host.ask(ReadProposedFiles(fix.script, paths)))
    shown, found = (_changed_lines(diffs) for diffs in (proposal.diffs, now))
    for path in paths:
        if shown.get(path) != found.get(path):
            reason = f"the proposal would no longer change {path} as its diff shows"
            return LeftOutFix(fix.rule_ids, fix.digest, reason, overreach=f"changes {path}")
    return None


def _changed_lines(diffs: Iterable[FileDiff]) -> dict[str, list[str]]:
    return {diff.path: [x for x in diff.lines or () if x.startswith(("+", "-"))] for diff in diffs}


def _diff(file: ChangedFile) -> FileDiff:
    """Compare a file's versions. An app's files get no context, since that may hold its secrets."""
    return (
        FileDiff.of(file) if file.path.startswith("/etc/") else FileDiff.of(file, context_lines=0)
    )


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
