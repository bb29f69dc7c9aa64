"""Take a worker's steps, and note any loss that a step would cover up."""

import contextlib
import sqlite3
import time
from collections.abc import Iterable

from actions import Action, Expected
from ledger import Entry, Ledger
from workers import Worker

SETBACKS = (OSError, sqlite3.Error)


class Work:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.ledger = Ledger(worker.name)
        self._expected: Expected = {}
        self._replayed = 0

    def expected_after(self, step: int) -> Expected:
        while self._replayed < step:
            self._replayed += 1
            for action in self.worker.actions(self._replayed):
                action.expect(self._expected)
        return self._expected

    def faults(self, entry: Entry, paths: Iterable[str]) -> list[str]:
        expected = self.expected_after(entry.done)
        found = ((path, expected[path].fault(path)) for path in paths if path in expected)
        return [f"{path} {fault}" for path, fault in found if fault]

    def next_actions(self, entry: Entry) -> list[Action]:
        return list(self.worker.actions(entry.done + 1))

    def step(self) -> None:
        with self.ledger.locked() as entry:
            try:
                self._step(entry)
            except SETBACKS as error:
                entry.error = str(error)[:150]
                self.ledger.write(entry)
                raise

    def _step(self, entry: Entry) -> None:
        began, again, actions = time.time(), entry.next_is_begun, self.next_actions(entry)
        if not again:
            paths = [path for action in actions if action.overwrites for path in action.paths()]
            for loss in self.faults(entry, paths):
                self.ledger.note(loss)
            entry.next_is_begun = True
            self.ledger.write(entry)
        for action in actions:
            action.do(again)
        self.ledger.write(Entry(entry.done + 1, began))

    def go_on(self) -> None:
        """A step that fails is tried again, so the unit stays active on a full disk."""
        while True:
            with contextlib.suppress(*SETBACKS):
                self.step()
            time.sleep(self.worker.pause)
