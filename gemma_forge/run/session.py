"""The steps that `remediate`, `drift`, `undo`, `import`, `rehearse` and dry runs share.

    session = Session(state_dir, options, access, listener)
    with session.recorded(summarise):              # begin the run, and end it whatever happens
        async with connect(settings, say) as connection:
            kept = await session.enter(connection.host)      # claim, identify and settle
            ...                                              # the command's own work

Between `connect` and `enter`, a command checks its input, so that a mistake claims no host.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from enum import Enum, auto
from pathlib import Path

from pydantic import BaseModel

from gemma_forge import logs
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.messages.session import ReadIdentity
from gemma_forge.protocol.messages.undo import Kept, ListKept
from gemma_forge.record import events
from gemma_forge.record.enums import RunStatus
from gemma_forge.record.store import EventListener, Record
from gemma_forge.remediation.change import notices, transaction
from gemma_forge.remote import claiming
from gemma_forge.remote.host import Host
from gemma_forge.run import connection, standing


class CommandAccess(Enum):
    """What a command may do, which decides how it claims the host."""

    DRY_RUN = auto()  # no claim, and nothing is written to the record
    TWIN = auto()  # a dry run that claims the host as a scan does, since a twin needs the claim
    SCAN = auto()  # waits until no change is open, and restores none
    CHANGE = auto()  # restores a change that an earlier run has left open


class Session:
    """One command's run in the record, on one host."""

    def __init__(
        self,
        state_dir: Path,
        options: events.OptionsGiven,
        access: CommandAccess,
        listener: EventListener,
        *,
        resumed_id: str | None = None,
        is_checked: bool = False,
    ) -> None:
        """`is_checked` says that the caller has already checked the record for damage."""
        is_dry = access in (CommandAccess.DRY_RUN, CommandAccess.TWIN)
        self.record = Record(state_dir, listener, resumed_id, dry=is_dry, is_checked=is_checked)
        self._options = options
        self._access = access
        self._is_dry = is_dry
        self._is_resumed = resumed_id is not None
        self._is_work_left = False
        if not is_dry:
            logs.log_to(state_dir)

    @contextlib.contextmanager
    def recorded(
        self,
        summarise: Callable[[events.RunEnded], BaseModel] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> Iterator[Record]:
        """Begin the run in the record, and end it however the block ends.

        `summarise` is told how the run ended, and makes the summary that the record keeps. A dry
        run needs none. `clock` gives the run's seconds, if they are not simply its wall time.
        """
        status, error = RunStatus.FAILED, None
        try:
            if not self._is_resumed:  # a resumed run may still be alive until the host is claimed
                self.record.begin(self._options)
            yield self.record
            status = RunStatus.STOPPED if self._is_work_left else RunStatus.COMPLETE
        except ForgeError as failure:
            error = str(failure)
            raise
        except (KeyboardInterrupt, asyncio.CancelledError):
            status = RunStatus.STOPPED
            raise
        finally:
            if summarise:
                seconds = clock() if clock else None
                ended = events.RunEnded(status=status, error=error, seconds=seconds)
                summary = summarise(ended)
                standing.note(self.record)
                self.record.end(ended, summary)
            else:
                self.record.close()

    async def enter(self, host: Host) -> list[Kept]:
        """Claim the host, load its history, and settle what a crashed run has left.

        Return the changes that the host has kept, of any run.
        """
        record = self.record
        if self._access is CommandAccess.CHANGE:
            await claiming.claim(host, record.note, resuming=self._is_resumed)
        elif self._access in (CommandAccess.SCAN, CommandAccess.TWIN):
            await claiming.claim_to_read(host)
        if self._is_resumed:
            record.begin(self._options)
            record.note(f"Going on with run {record.run_id}.")
        kept = list(await host.ask(ListKept()))
        record.identify(connection.identified(await host.ask(ReadIdentity()), kept))
        if not self._is_dry:
            transaction.settle_open_changes(record, kept)
        if self._access is CommandAccess.CHANGE:
            await notices.tell(host, record)
        return kept

    def note_work_left(self) -> None:
        """Have the run end as stopped, although nothing has failed."""
        self._is_work_left = True
