"""A saved plan: the fixes of a rehearsal or a dry run, which people approve and `--plan` runs."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from gemma_forge import text
from gemma_forge.assessment.headline import Headline
from gemma_forge.assessment.open_requirements import OpenRequirement
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.fix import Fix, digest_of
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.remediation.planning.plan import PlannedRule
from gemma_forge.run import check_errors
from gemma_forge.run.check_errors import CheckErrorSummary
from gemma_forge.run.forecast.making import with_reboots
from gemma_forge.run.forecast.model import Activation, Forecast
from gemma_forge.scap.content.rule_places import places_of

FORMAT = 6
# The fields that each format has brought.
_NEW_IN_FORMAT = {
    2: {"cards"},
    3: {"rehearsal"},
    4: {"check_errors"},
    5: {*Headline.model_fields, "marking"},
    6: {"forecast"},
}
_FIRST_TO_SPARE_UNDOS = 5
LARGEST = 64 << 20
_AGAIN = "Nothing was changed. Save a new plan with `rehearse --save-plan`, and have it approved."


class UncoveredWorkload(BaseModel, frozen=True):
    """A workload that fails on the twin before any fix, so that no harm to it would show."""

    name: str
    reason: str


class PlanRehearsal(BaseModel, frozen=True):
    """What the twin has shown of a plan's fixes, and what it could not show."""

    tried: int  # the number of workloads that are covered
    uncovered: list[UncoveredWorkload]
    left_out: dict[str, list[str]]  # by rule, why each such fix is not in the plan
    not_rehearsed: dict[str, str]  # by rule, why the twin did not show what its planned fix does


class SavedPlan(Headline, frozen=True):
    """The planned scripts, with enough about the host to tell whether it has changed since."""

    format: int = FORMAT
    made: datetime
    host_id: str
    host_name: str
    marking: str = ""
    cards: tuple[str, ...] = ()  # its network cards, which tell it from its clones
    content_version: str
    identity: str  # a digest of all that the scan was made with, and of the site file
    results: dict[str, Result]
    files: dict[str, str]  # by path, a digest of the lines that its rules are about
    steps: list[PlannedRule]
    rehearsal: PlanRehearsal | None = None  # None for a dry run
    check_errors: dict[str, CheckErrorSummary] = {}  # rules that may need a fix which it lacks
    forecast: Forecast = Forecast()  # empty in a plan of an earlier format

    @classmethod
    def of(
        cls,
        steps: Sequence[PlannedRule],
        state: HostState,
        run: RunState,
        on_host: Headline,
        forecast: Forecast,
        rehearsal: PlanRehearsal | None = None,
    ) -> "SavedPlan":
        return cls(
            standard=on_host.standard,
            requirements=on_host.requirements,
            open_requirements=on_host.open_requirements,
            marking=state.site.marking,
            made=run.started,
            host_id=state.host_id,
            host_name=text.printable(state.host_name),
            cards=tuple(state.cards),
            content_version=run.setup.content_version,
            identity=run.setup.identity,
            results=dict(run.first_results),
            files=_files(state, [step.rule for step in steps if step.script]),
            steps=with_reboots(steps, forecast),
            forecast=forecast,
            rehearsal=rehearsal,
            check_errors=check_errors.on_host(state, run.selected),
        )

    @classmethod
    def read(cls, path: Path) -> "SavedPlan":
        cure = "Name the .json file that --save-plan wrote."
        try:
            if path.stat().st_size > LARGEST:
                raise UsageError(f"{path} is larger than any plan, {LARGEST >> 20} MB.", cure)
            plan = cls.model_validate_json(path.read_text("utf-8-sig"))
        except OSError as error:
            raise UsageError(f"{path} cannot be read: {error.strerror}.", cure) from error
        except (ValidationError, UnicodeError) as error:
            raise UsageError(f"{path} is not a saved plan, or is damaged.", cure) from error
        if plan.format > FORMAT:
            raise UsageError(f"{path} is from a later release.", "Upgrade gemma-forge.")
        if not plan.scripts:
            raise UsageError(f"{path} holds no fix to apply.", "Its page says why.")
        return plan

    @property
    def digest(self) -> str:
        """Return the id by which the plan is approved. The file's line endings do not change it."""
        later = {name for n, names in _NEW_IN_FORMAT.items() if n > self.format for name in names}
        saved = self.model_dump_json(exclude=later)
        return hashlib.sha256(saved.encode()).hexdigest()[:16]

    @property
    def scripts(self) -> dict[str, str]:
        """Return the digest of each rule's script."""
        return {step.rule: digest_of(step.script) for step in self.steps if step.script}

    @property
    def closes(self) -> set[str]:
        """Return the rules that the plan is expected to close, now or after a reboot."""
        return {*self.scripts, *self.forecast.closed_along} - self.forecast.refused.keys()

    @property
    def unplanned(self) -> list[str]:
        """List the findings for which the plan has no script."""
        return [step.rule for step in self.steps if not step.script]

    @property
    def reasons_left_out(self) -> dict[str, str]:
        """Return why the rehearsal left out a rule's fix, where no other fix took its place."""
        left_out = self.rehearsal.left_out if self.rehearsal else {}
        planned = self.scripts
        return {rule_id: why[0] for rule_id, why in left_out.items() if rule_id not in planned}

    def command_to_apply(self, file_name: str) -> str:
        """Return the command that runs the plan. It allows a reboot if a fix will need one."""
        command = ["gemma-forge", "remediate", "--plan", file_name]
        if any(one.needs is Activation.REBOOT for one in self.forecast.waiting):
            command.append("--allow-reboot")
        return shlex.join(command)

    @property
    def left_open(self) -> list[OpenRequirement]:
        """List the open requirements that have no rule, or one that the plan does not close."""
        closes = self.closes
        return [
            one
            for one in self.open_requirements
            if not one.rules or any(rule.id not in closes for rule in one.rules)
        ]

    @property
    def other_unfixed(self) -> list[PlannedRule]:
        """List the rules that stay open, and that none of the open requirements accounts for."""
        listed = {rule.id for one in self.left_open for rule in one.rules} | self.closes
        return [step for step in self.steps if step.rule not in listed]

    def why_open(self, requirement: OpenRequirement) -> str:
        """Say why the plan leaves a requirement open."""
        steps = {step.rule: step for step in self.steps}
        reasons = [requirement.reason]
        for rule in requirement.rules:
            if rule.id not in steps:
                reasons.append(rule.reason)
            elif side_effect := self.forecast.refused.get(rule.id):
                reasons.append(f"a run will drop its fix, which {side_effect}")
            elif rule.id not in self.closes:
                reasons.append(steps[rule.id].note)
        return "; ".join(dict.fromkeys(filter(None, reasons))) or "it has no fix"

    def check_host(self, state: HostState) -> None:
        """Refuse another machine. Without cards, only the name tells a host from its clone."""
        if self.cards and state.cards:
            is_no_clone = not set(self.cards).isdisjoint(state.cards)
        else:
            is_no_clone = self.host_name in map(text.printable, state.names)
        if state.host_id != self.host_id or not is_no_clone:
            raise UsageError(
                f"The plan is for {self.host_name}, and {state.host_name} is another machine.",
                "Check FORGE_TARGET, or save a plan for this host.",
            )

    def check_undos(self, state: HostState) -> None:
        """Refuse the plan if it has a fix that a person has undone without its knowing."""
        undos = ((r, state.rules[r].last_undo) for r in self.scripts if r in state.rules)
        knew_of_undos = self.format >= _FIRST_TO_SPARE_UNDOS
        undone = [r for r, undo in undos if undo and (undo.time > self.made or not knew_of_undos)]
        if undone:
            raise ForgeError(
                f"The plan has fixes that a person has undone: {some(undone, 8)}.",
                f"{_AGAIN} To apply them all the same, add --retry.",
            )

    def check(self, state: HostState, run: RunState, fixes: Mapping[str, Sequence[Fix]]) -> None:
        """Refuse the plan if the run's first scan shows that anything has changed since.

        `fixes` are those of today that the plan also has.
        """
        if run.setup.identity != self.identity:
            what = "The content, the tailoring, the benchmark or the site file has changed"
            if run.setup.content_version != self.content_version:
                what = f"The content has gone from {self.content_version} to "
                what += run.setup.content_version
            raise ForgeError(f"{what} since the plan was made.", _AGAIN)
        results, files = run.first_results, _files(state, list(self.scripts))
        moved = [
            f"{rule_id} ({self.results.get(rule_id, 'none')} -> {results.get(rule_id, 'none')})"
            for rule_id in sorted({*results, *self.results})
            if results.get(rule_id) != self.results.get(rule_id)
        ]
        compared = {*files, *self.files}
        if self.format == 1:  # its digests cover lines of private files that are no longer read
            partial = {path for path, one in (state.files or {}).items() if one.is_partial}
            compared -= partial & {*self.files}
        moved += sorted(p for p in compared if files.get(p) != self.files.get(p))
        if moved:
            raise ForgeError(f"The host has changed since the plan: {some(moved, 8)}.", _AGAIN)
        if edited := [rule_id for rule_id in self.scripts if not fixes.get(rule_id)]:
            raise ForgeError(
                f"The plan's script for {some(edited, 4)} is not the fix that the content or "
                "the site has for it.",
                "Nothing was changed. To use a script of your own, put it in the site's `fixes` "
                "folder, and save a new plan. A model's script runs only with the FORGE_STATE_DIR "
                "of its rehearsal.",
            )


def _files(state: HostState, rule_ids: Sequence[str]) -> dict[str, str]:
    """Return a digest of the watched lines of each file that these rules are about."""
    facts = (state.rules[rule_id].facts for rule_id in rule_ids if rule_id in state.rules)
    places = tuple(place for known in facts for place in places_of(known.demand))
    return {
        text.printable(path): digest_of(repr(lines))[:16]
        for path, lines in (state.files or {}).items()
        if path.startswith(places)
    }
