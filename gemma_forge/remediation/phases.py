"""The phases of a run, and every transition between them.

                  assign                 open
      Idle  ----------------> Assigned --------> Open
       |  ^ <----------------    ^                |  close
       |  |     hand_back        +----------------+  a script failed: the Worker goes on
finish |  +---------------------------------------+  the change was kept or reverted
       v  |     end_account                       |
Finished  +---------------- AwaitingAccount <-----+  an interlock reverted it for harm

The phase decides whose turn it is: the Architect's when idle, the Worker's when rules are assigned,
and the Auditor's when a change is open or its harm awaits an account. `reopen` leads from
Finished back to Idle.
"""

from dataclasses import dataclass, field, replace

from gemma_forge.errors import RefusalError
from gemma_forge.record.change import State
from gemma_forge.remediation.change.diagnosis import Diagnosis
from gemma_forge.remediation.change.transaction import Transaction
from gemma_forge.remediation.edits.edit import Edit


@dataclass(frozen=True)
class Draft:
    """The typed edits that have helped so far. The host has none of them between two tries."""

    edits: tuple[Edit, ...] = ()
    diagnosis: Diagnosis | None = None  # of the host with these edits; None until it is needed
    is_harm_explained: bool = False  # the Worker has said why the ready fix broke a workload


@dataclass(frozen=True)
class Assignment:
    """The rules that the Worker has been handed, with the Architect's plan for them."""

    rule_ids: tuple[str, ...]
    plan: str
    draft: Draft = field(default_factory=Draft)


@dataclass(frozen=True)
class Idle:
    """No rules are selected, and no change is open."""


@dataclass(frozen=True)
class Assigned:
    """Rules are selected, and the host has no fix for them yet."""

    assignment: Assignment


@dataclass(frozen=True)
class Open:
    """A change is on the host, and has no verdict yet."""

    transaction: Transaction
    assignment: Assignment  # which the Worker gets back if its script fails
    is_reported: bool = False  # whoever judges the change has been shown its evidence


@dataclass(frozen=True)
class AwaitingAccount:
    """An interlock has reverted a harmful change, and the Auditor has yet to say what it broke."""

    transaction: Transaction


@dataclass(frozen=True)
class Finished:
    """The last scan is done, and it brought no new work."""


Phase = Idle | Assigned | Open | AwaitingAccount | Finished


class Phases:
    """Holds the phase that a run is in. Only the transitions below change it.

    A transition from the wrong phase raises RefusalError, as the `expect_*` methods do, because a
    model may call any tool at any time.
    """

    def __init__(self) -> None:
        self._current: Phase = Idle()

    @property
    def current(self) -> Phase:
        return self._current

    def expect_idle(self) -> None:
        if not isinstance(self._current, Idle):
            raise RefusalError("Your turn is over.")

    def expect_assignment(self) -> Assignment:
        if not isinstance(self._current, Assigned):
            raise RefusalError("No rules are selected, or their change is already applied.")
        return self._current.assignment

    def expect_open(self) -> Open:
        if not isinstance(self._current, Open):
            raise RefusalError("No change is open.")
        return self._current

    def expect_change_to_judge(self) -> Transaction:
        """Return the open change, or the harmful one that awaits its account."""
        if isinstance(self._current, AwaitingAccount):
            return self._current.transaction
        return self.expect_open().transaction

    def assign(self, assignment: Assignment) -> None:
        """Hand rules to the Worker."""
        self.expect_idle()
        self._current = Assigned(assignment)

    def revise(self, draft: Draft) -> None:
        """Replace the assignment's draft. The run stays in its phase."""
        self._current = Assigned(replace(self.expect_assignment(), draft=draft))

    def hand_back(self) -> None:
        """End the assignment with nothing applied."""
        self.expect_assignment()
        self._current = Idle()

    def open(self, transaction: Transaction) -> None:
        """Begin to apply a change for the assigned rules."""
        self._current = Open(transaction, self.expect_assignment())

    def note_reported(self) -> None:
        """Note that the open change's evidence has been shown. The run stays in its phase."""
        self._current = replace(self.expect_open(), is_reported=True)

    def close(self, *, awaits_account: bool = False) -> None:
        """Leave the open phase as the change's verdict demands. Without a verdict, stay in it."""
        was = self.expect_open()
        state = was.transaction.change.state
        if state is State.OPEN:
            return
        if awaits_account:
            self._current = AwaitingAccount(was.transaction)
        elif state is State.FAILED:
            self._current = Assigned(was.assignment)
        else:
            self._current = Idle()

    def end_account(self) -> None:
        """Stop waiting for the Auditor's account of harm."""
        if not isinstance(self._current, AwaitingAccount):
            raise RefusalError("No harm waits for an account.")
        self._current = Idle()

    def finish(self) -> None:
        """End the run's work."""
        self.expect_idle()
        self._current = Finished()

    def reopen(self) -> None:
        """Go on after the end, because a larger model takes rules up again."""
        if not isinstance(self._current, Finished):
            raise RefusalError("The work is not finished.")
        self._current = Idle()
