"""Track what a fix is doing beside writing files, from the held call until it is carried out."""

from __future__ import annotations

import contextlib
import glob
import struct
import time
from collections.abc import Iterable

from gemma_forge.on_host.attribution import scopes
from gemma_forge.on_host.attribution.ledger import Ledger
from gemma_forge.on_host.attribution.scopes import ALL
from gemma_forge.on_host.system import files, sysctls
from gemma_forge.on_host.tracing import orders, processes, syscalls
from gemma_forge.on_host.tracing.coverage import Cover
from gemma_forge.on_host.tracing.journal import Journal
from gemma_forge.on_host.tracing.orders import Order, Until
from gemma_forge.on_host.tracing.seccomp import Call
from gemma_forge.on_host.tracing.syscalls import Act, Intent

_MOMENT = 0.5  # in seconds: for a service that acts after it has answered
_PACKAGES = {"packages": ALL}


class _Action:
    """An order that is being carried out. `path` is its file, or its lock's entry in /proc."""

    def __init__(self, order: Order, call: Call, path: str) -> None:
        self.order, self.call, self.path = order, call, path
        self.deadline = time.monotonic() + _MOMENT if order.until is Until.SOON else None
        self._has_returned = False

    def is_over(self, newer: Call | None) -> bool:
        until, thread = self.order.until, self.call.thread
        has_gone_on = bool(newer and newer.thread == thread)
        if self.deadline is not None or until is Until.END:
            return self.deadline is not None and time.monotonic() > self.deadline
        if until is Until.UNLOCK:
            return not _holds_lock(self.path)
        if until is Until.CLOSE:
            self._has_returned |= has_gone_on or processes.has_returned(self.call)
            held = map(processes.path_of, glob.iglob(f"/proc/{thread}/fd/*"))
            return self._has_returned and self.path not in held
        if has_gone_on or not processes.has_ended(thread):
            return has_gone_on and until is Until.NEXT_CALL
        if until is Until.SOON_AFTER_EXIT:
            self.deadline = time.monotonic() + _MOMENT
        return self.deadline is None


class Actions:
    """Tells the ledger when each order of one fix begins and ends."""

    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        self._ledger = ledger
        self._journal = journal
        self._open: list[_Action] = []
        self._awaited_locks: dict[int, str] = {}  # by thread: the descriptor's entry in /proc

    def before(self, call: Call, intent: Intent) -> None:
        """Begin the orders in a held call. One that cannot be read is left to the kernel."""
        with contextlib.suppress(OSError, ValueError, struct.error):
            if intent.act is Act.LOCK:
                self._awaited_locks[call.thread] = intent.path
            elif intent.act is Act.UNLOCK:
                self._end([action for action in self._open if action.path == intent.path])
            else:
                for order in self._orders(call, intent):
                    self._begin(order, call, intent.path)

    def follow(self, newer: Call | None) -> None:
        """End the orders that have been carried out, and begin an RPM transaction.

        RPM's lock admits one writer. So all that changes while the fix holds it is the fix's.
        """
        self._end([action for action in self._open if action.is_over(newer)])
        if newer and _holds_lock(lock := self._awaited_locks.pop(newer.thread, "")):
            self._begin(Order(_PACKAGES, Until.UNLOCK), newer, lock)

    def finish(self) -> None:
        """End all orders, once the fix's processes have ended."""
        self.follow(None)
        deadlines = [action.deadline for action in self._open if action.deadline]
        time.sleep(max([0.0, *(deadline - time.monotonic() for deadline in deadlines)]))
        self._end(self._open)

    def _orders(self, call: Call, intent: Intent) -> Iterable[Order]:
        path = intent.path
        if intent.act is Act.MOUNT:
            return [Order({"mounts": ALL})]
        if intent.act in (Act.ASK, Act.ORDER):
            return orders.of(syscalls.table().name(call), call, self._is_written_by_fix)
        if intent.act is Act.WRITE and (path.startswith("/proc/sys/") or path == sysctls.ENFORCE):
            return [Order(scopes.of_sysctl(path), Until.CLOSE)]
        return [Order(_PACKAGES)] if self._damages_rpm_database(intent) else []

    def _damages_rpm_database(self, intent: Intent) -> bool:
        """Tell whether the call deletes or overwrites it. rpm itself opens it for reading too."""
        is_blind_write = intent.act is Act.WRITE and not intent.may_read
        if not (is_blind_write or intent.act in (Act.REMOVE, Act.RENAME)):
            return False
        covers = map(self._journal.coverage.of, (intent.path, intent.source))
        return Cover.PACKAGES in covers and not intent.path.endswith(("-shm", "-wal", ".lock"))

    def _is_written_by_fix(self, path: str) -> bool:
        return any(step.path == path for step in self._journal.steps())

    def _begin(self, order: Order, call: Call, path: str) -> None:
        self._ledger.name_units(order.units)
        is_repeat = any(
            (action.order, action.call.thread, action.path) == (order, call.thread, path)
            for action in self._open
        )
        if order.scope and not is_repeat:
            self._open.append(_Action(order, call, path))
            self._ledger.begin(order.scope)

    def _end(self, actions: list[_Action]) -> None:
        self._open = [action for action in self._open if action not in actions]
        for action in actions:
            self._ledger.end(action.order.scope)


def _holds_lock(descriptor_info: str) -> bool:
    return bool(descriptor_info) and " WRITE " in files.text_of(descriptor_info)
