"""What the rehearsals of one rollout have found. Each step asks it which fixes may run."""

from __future__ import annotations

from dataclasses import dataclass

from gemma_forge.engine.inputs import TrialFix
from gemma_forge.engine.rehearsal.results import Findings
from gemma_forge.on_host.role import rehearsal_wording


@dataclass(frozen=True)
class LeftOutFix:
    """A fix that must not run on this host."""

    rule_ids: tuple[str, ...]
    digest: str  # of its script
    breaks_workload: bool  # if not, a boot takes it back
    reason: str  # completes a sentence that begins with "whose fix", and quotes nothing


@dataclass(frozen=True)
class Rehearsed:
    """The findings of all twins so far. It is a part of the rollout's progress."""

    step: int | None = None  # the position of the latest step that has had a twin made
    passed: tuple[str, ...] = ()  # the digests of the scripts that broke no workload
    left_out: tuple[LeftOutFix, ...] = ()
    closed: tuple[str, ...] = ()  # the rules that passed on the twin, also after its reboot

    def updated(self, step: int, findings: Findings) -> Rehearsed:
        """Return a copy that also has the findings of the twin that was made for this step."""
        left_out = (
            LeftOutFix(
                one.fix.rule_ids,
                one.fix.digest,
                bool(one.broken),
                rehearsal_wording.why_left_out(one),
            )
            for one in findings.left_out
        )
        return Rehearsed(
            step,
            (*self.passed, *(fix.digest for fix in findings.passed)),
            (*self.left_out, *left_out),
            (*self.closed, *findings.closed),
        )

    def why_left_out(self, one: TrialFix) -> str | None:
        """Say why the fix must not run, if a rehearsal speaks against it.

        A script that breaks a workload does so for whichever rule it runs. What a boot takes back
        counts only against the rule that failed again.
        """
        if one.is_wanted_anyway:
            return None
        for found in self.left_out:
            is_same_rule = not set(found.rule_ids).isdisjoint(one.fix.rule_ids)
            if found.digest == one.fix.digest and (found.breaks_workload or is_same_rule):
                return found.reason
        return None
