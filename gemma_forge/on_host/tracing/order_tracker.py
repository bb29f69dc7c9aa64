"""Track a fix's orders to services and the kernel, from the held call until each is carried out.

The tracer passes every held call on to an `OrderTracker`, and `orders` decodes it. For as long as
an order is open, the ledger counts the changes in that order's scope as the fix's.
"""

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
from gemma_forge.on_host.system.processes import has_ended
from gemma_forge.on_host.tracing import orders, processes, syscalls
from gemma_forge.on_host.tracing.coverage import CoverageLevel
from gemma_forge.on_host.tracing.journal import Journal
from gemma_forge.on_host.tracing.orders import OrderEnd, ServiceOrder
from gemma_forge.on_host.tracing.seccomp import HeldCall
from gemma_forge.on_host.tracing.syscalls import CallType, DecodedCall

_GRACE_SECONDS = 0.5  # how long we wait for a service that acts after it has answered
_PACKAGES = {"packages": ALL}


class _OpenOrder:
    """An order that is being carried out.

    `path` is the file that the order writes, or for RPM's lock the descriptor's entry in /proc.
    """

    def __init__(self, order: ServiceOrder, call: HeldCall, path: str) -> None:
        self.order, self.call, self.path = order, call, path
        self.deadline = time.monotonic() + _GRACE_SECONDS if order.until is OrderEnd.SOON else None
        self._has_returned = False

    def poll_is_over(self, newer: HeldCall | None) -> bool:
        """Look at the calling process, and tell whether the order has been carried out.

        `newer` is the call that is held now, if any. The order remembers what it has seen so far.
        """
        until, thread = self.order.until, self.call.thread
        has_gone_on = bool(newer and newer.thread == thread)
        if self.deadline is not None:
            return time.monotonic() > self.deadline
        if until is OrderEnd.END:
            return False
        if until is OrderEnd.UNLOCK:
            return not _holds_lock(self.path)
        if until is OrderEnd.CLOSE:
            self._has_returned |= has_gone_on or processes.has_returned(self.call)
            held = map(processes.path_of, glob.iglob(f"/proc/{thread}/fd/*"))
            return self._has_returned and self.path not in held
        if has_gone_on:
            return until is OrderEnd.NEXT_CALL
        if not has_ended(thread):
            return False
        if until is OrderEnd.SOON_AFTER_EXIT:
            self.deadline = time.monotonic() + _GRACE_SECONDS
            return False
        return True


class OrderTracker:
    """Tells the ledger when each order of one fix begins and ends."""

    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        self._ledger = ledger
        self._journal = journal
        self._open: list[_OpenOrder] = []
        # By thread that has asked for RPM's lock: the descriptor's entry in /proc.
        self._awaited_locks: dict[int, str] = {}

    def before_call(self, call: HeldCall, decoded: DecodedCall) -> None:
        """Begin or end the orders in a held call, before the call goes on.

        A call whose arguments cannot be read is ignored, and left for the kernel to answer.
        """
        with contextlib.suppress(OSError, ValueError, struct.error):
            if decoded.type is CallType.LOCK:
                self._awaited_locks[call.thread] = decoded.path
            elif decoded.type is CallType.UNLOCK:
                self._end(
                    [open_order for open_order in self._open if open_order.path == decoded.path]
                )
            else:
                for order in self._orders(call, decoded):
                    self._begin(order, call, decoded.path)

    def update(self, newer: HeldCall | None) -> None:
        """End the orders that have been carried out, and notice when the fix gets RPM's lock.

        That lock admits one writer, so every change of a package while the fix holds it is the
        fix's. `newer` is the call that is held now, if any.
        """
        self._end([open_order for open_order in self._open if open_order.poll_is_over(newer)])
        lock = self._awaited_locks.pop(newer.thread, "") if newer else ""
        if newer and _holds_lock(lock):
            self._begin(ServiceOrder(_PACKAGES, OrderEnd.UNLOCK), newer, lock)

    def finish(self) -> None:
        """End all orders, once the fix's processes have ended."""
        self.update(None)
        deadlines = [open_order.deadline for open_order in self._open if open_order.deadline]
        time.sleep(max([0.0, *(deadline - time.monotonic() for deadline in deadlines)]))
        self._end(self._open)

    def _orders(self, call: HeldCall, decoded: DecodedCall) -> Iterable[ServiceOrder]:
        path = decoded.path
        if decoded.type is CallType.MOUNT:
            return [ServiceOrder({"mounts": ALL})]
        if decoded.type in (CallType.CONTACT, CallType.MAY_ORDER):
            return orders.in_call(syscalls.table().name(call), call, self._is_written_by_fix)
        if decoded.type is CallType.WRITE and (
            path.startswith("/proc/sys/") or path == sysctls.ENFORCE
        ):
            return [ServiceOrder(scopes.of_sysctl(path), OrderEnd.CLOSE)]
        return [ServiceOrder(_PACKAGES)] if self._damages_rpm_database(decoded) else []

    def _damages_rpm_database(self, decoded: DecodedCall) -> bool:
        """Tell whether the call deletes or overwrites a file of the RPM database.

        An open for both reading and writing does not count, because rpm itself opens the files that
        way.
        """
        is_blind_write = decoded.type is CallType.WRITE and not decoded.may_read
        if not (is_blind_write or decoded.type in (CallType.REMOVE, CallType.RENAME)):
            return False
        levels = map(self._journal.coverage.of, (decoded.path, decoded.source))
        return CoverageLevel.PACKAGES in levels and not decoded.path.endswith(
            ("-shm", "-wal", ".lock")
        )

    def _is_written_by_fix(self, path: str) -> bool:
        return any(step.path == path for step in self._journal.steps())

    def _begin(self, order: ServiceOrder, call: HeldCall, path: str) -> None:
        self._ledger.name_units(order.units)
        is_repeat = any(
            (open_order.order, open_order.call.thread, open_order.path)
            == (order, call.thread, path)
            for open_order in self._open
        )
        if order.scope and not is_repeat:
            self._open.append(_OpenOrder(order, call, path))
            self._ledger.begin(order.scope)

    def _end(self, finished: list[_OpenOrder]) -> None:
        self._open = [open_order for open_order in self._open if open_order not in finished]
        for open_order in finished:
            self._ledger.end(open_order.order.scope)


def _holds_lock(descriptor_info: str) -> bool:
    """Tell whether the descriptor with this file in /proc/PID/fdinfo holds a write lock."""
    return bool(descriptor_info) and " WRITE " in files.text_of(descriptor_info)
