"""End a run's work: reboot if that is allowed and needed, and scan the whole profile."""

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.record import events
from gemma_forge.record.enums import Activity, Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.phases import Phases
from gemma_forge.remediation.planning import obstacles, refusals, site_needs
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remediation.reboot.reboot_round import Reboot
from gemma_forge.remediation.target import Target, full_scan


class Finishing:
    """Takes an idle run to its end, unless the reboot or the last scan brings new work."""

    def __init__(
        self,
        phases: Phases,
        worklist: Worklist,
        target: Target,
        record: Record,
        *,
        may_reboot: bool,
    ) -> None:
        self._phases = phases
        self._worklist = worklist
        self._target = target
        self._record = record
        self._may_reboot = may_reboot

    @property
    def will_reboot(self) -> bool:
        return self._may_reboot and self._worklist.wants_reboot(self._target.host.boot)

    async def finish(self, actor: Actor, summary: str) -> None:
        self._phases.expect_idle()
        refusals.check_all_tried(self._worklist)
        was_open, event = self._worklist.open_rules(), "The whole profile was scanned"
        if self.will_reboot:
            event = "The host was rebooted"
            with self._record.timed(Activity.REBOOTS):
                await Reboot(self._target.host, self._target.prober, self._record).carry_out()
        await self.full_scan()
        await obstacles.note_offenders(self._worklist, self._target.scanner, self._record)
        if reopened := [r for r in self._worklist.open_rules() if r not in was_open]:
            raise RefusalError(f"{event}, and these fail: {text.some(reopened, 3)}.")
        self._phases.finish()
        self._record.add(events.WorkStopped(actor=actor, text=summary))

    async def full_scan(self) -> None:
        if self._record.state.unscanned:
            host, selected = self._target.host, self._worklist.selected()
            await full_scan(host, self._target.scanner, self._record)
            await site_needs.note_unlisted_accounts(selected, host, self._record)
