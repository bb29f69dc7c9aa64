"""The options of `remediate`, and the rules for combining them."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from gemma_forge.errors import UsageError
from gemma_forge.record.change import Change
from gemma_forge.record.enums import Mode
from gemma_forge.record.events import OptionsGiven
from gemma_forge.record.scope import Scope
from gemma_forge.run.saved_plan import SavedPlan

_BESIDE_A_PLAN = "--allow-reboot, --max-minutes, --no-rehearsal or --json"


@dataclass(frozen=True)
class Options:
    """What `remediate` was asked to do."""

    mode: Mode
    scope: Scope = field(default_factory=Scope)
    max_minutes: float | None = None
    allow_reboot: bool = False
    resume: bool = False
    vendor_fixes: bool = True
    retry: bool = False
    approve: bool = False
    dry_run: bool = False
    rehearsal: bool = True
    tries: int | None = None
    plan: SavedPlan | None = None
    planned: Mapping[str, str] = field(default_factory=dict)  # each script's digest, by rule
    proposal: str = ""  # the name of the one to apply

    def applying(self, plan: SavedPlan) -> "Options":
        """Return the options that run exactly this saved plan. --retry allows its undone fixes."""
        replace(self, retry=False)._refuse_other_flags("plan", "saved")
        scripts = plan.scripts
        return replace(
            self, mode=Mode.NO_MODEL, scope=Scope([*scripts]), plan=plan, planned=scripts
        )

    def accepting(self, proposed: Change) -> "Options":
        """Return the options that apply exactly this change's proposal."""
        self._refuse_other_flags("proposal", "made")
        scope = Scope(proposed.rule_ids)
        return replace(self, mode=Mode.NO_MODEL, scope=scope, proposal=proposed.name)

    def _refuse_other_flags(self, what: str, verb: str) -> None:
        plain = replace(self, max_minutes=None, allow_reboot=False, rehearsal=True)
        if plain != Options(self.mode):
            raise UsageError(
                f"A {what} is applied exactly as it was {verb}.",
                f"Beside --{what}, give only {_BESIDE_A_PLAN}.",
            )

    def check(self) -> None:
        """Refuse options that contradict each other."""
        if self.max_minutes is not None and not 0 < self.max_minutes < math.inf:
            raise UsageError(f"--max-minutes is {self.max_minutes}.", "Give a number above 0.")
        if self.mode is Mode.NO_MODEL and not self.vendor_fixes:
            raise UsageError(
                "With --no-model and --no-vendor-fixes, nothing could be fixed.", "Leave one out."
            )
        if self.mode is Mode.NO_MODEL and self.tries:
            raise UsageError("With --no-model, nobody would use --tries.", "Leave one out.")
        if self.dry_run and (self.resume or self.approve):
            flag = "--resume" if self.resume else "--approve"
            raise UsageError(f"--dry-run starts no run, so {flag} cannot apply.", "Leave one out.")

    def as_event(self, target: str) -> OptionsGiven:
        return OptionsGiven(
            mode=self.mode,
            target=target,
            vendor_fixes=self.vendor_fixes,
            retry=self.retry,
            approve=self.approve,
            tries=self.tries,
            rehearsal=self.rehearsal,
            planned=self.planned,
            proposal=self.proposal,
            max_minutes=self.max_minutes,
            allow_reboot=self.allow_reboot,
            dry_run=self.dry_run,
            **asdict(self.scope),
        )

    def resuming(self, earlier: OptionsGiven) -> "Options":
        """Combine these options with those of the run that is being resumed."""
        mode = Mode.NO_MODEL if earlier.mode is Mode.NO_MODEL else self.mode
        return replace(
            self,
            mode=mode,
            scope=self.scope.resuming(earlier.scope),
            vendor_fixes=mode is Mode.NO_MODEL or (self.vendor_fixes and earlier.vendor_fixes),
            retry=self.retry or earlier.retry,
            approve=self.approve or earlier.approve,
            tries=self.tries or earlier.tries,
            planned=earlier.planned,
            proposal=earlier.proposal,
        )
