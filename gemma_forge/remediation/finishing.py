"""End a run's work: reboot if that is allowed and needed, and scan the whole profile."""

from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.errors import RefusalError
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.enums import Activity, Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.phases import Phases
from gemma_forge.remediation.planning import obstacles, refusals, site_needs
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.reboot.reboot_round import reboot_round
from gemma_forge.remediation.target import Target, full_scan


@dataclass(frozen=True)
class Finishing:
    """Takes an idle run to its end, unless the reboot or the last scan brings new work."""

    phases: Phases
    worklist: Worklist
    target: Target
    record: Record
    may_reboot: bool

    @property
    def will_reboot(self) -> bool:
        return self.may_reboot and self.worklist.wants_reboot(self.target.host.boot)

    async def finish(self, actor: Actor, summary: str) -> None:
        self.phases.expect_idle()
        refusals.check_all_tried(self.worklist)
        was_open, event = self.worklist.open_rules(), "The whole profile was scanned"
        if self.will_reboot:
            event = "The host was rebooted"
            with self.record.timed(Activity.REBOOTS):
                await reboot_round(self.target.host, self.target.prober, self.record)
        await self.full_scan()
        await obstacles.note_offenders(self.worklist, self.target.scanner, self.record)
        if reopened := [r for r in self.worklist.open_rules() if r not in was_open]:
            raise RefusalError(f"{event}, and these fail: {some(reopened, 3)}.")
        self.phases.finish()
        self.record.add(events.WorkStopped(actor=actor, text=summary))

    def escalate(self, rule_ids: Sequence[str], model: str) -> None:
        self.phases.reopen()
        said = f"The model {model} takes up what was given up: {some(rule_ids, 6)}."
        self.record.add(events.Escalated(text=said, rules=rule_ids, model=model))

    async def full_scan(self) -> None:
        if self.record.state.unscanned:
            host, selected = self.target.host, self.worklist.selected()
            await full_scan(host, self.target.scanner, self.record)
            await site_needs.note_unlisted_accounts(selected, host, self.record)
