"""Record what restores did to files that may hold someone else's work."""

import contextlib
from collections.abc import Iterable, Sequence

from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.protocol.messages.changes import ForgetNotices, ListNotices, Notice
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.store import Record
from gemma_forge.remote.host import Host

_NAMED_IN_ONE_LINE = 10


async def tell(host: Host, record: Record) -> list[Notice]:
    """Move the host's notices into the record, and return them.

    The host holds each notice until it is recorded, so those of its watchdog arrive too.
    """
    try:
        notices = list(await host.ask(ListNotices()))
    except ConnectionLostError:
        return []
    for reason, group in by_reason(notices).items():
        record.add(events.CopiesNamed(text=_line(reason, group), copies=group))
    if notices:
        with contextlib.suppress(ConnectionLostError):
            await host.ask(ForgetNotices())
    return notices


def by_reason(notices: Iterable[Notice]) -> dict[str, list[Notice]]:
    """Group notices, so that each reason is given once."""
    groups: dict[str, list[Notice]] = {}
    for notice in notices:
        groups.setdefault(notice.reason, []).append(notice)
    return groups


def sentence(reason: str, names: Sequence[str], limit: int) -> str:
    """Give one reason, worded for a single thing, for all these. Name at most `limit`."""
    if len(names) == 1:
        return f"{names[0]}: {reason}."
    return f"{some(names, limit)}. For each of these {len(names)}: {reason}."


def _line(reason: str, group: Sequence[Notice]) -> str:
    """Word one warning. Whatever has a copy is named with it, however many there are."""
    if len(group) == 1:
        return f"{group[0].path}: {reason}.{f' Copy: {group[0].copy}' if group[0].copy else ''}"
    copied = [f"{notice.path} (copy: {notice.copy})" for notice in group if notice.copy]
    others = [notice.path for notice in group if not notice.copy]
    return sentence(reason, copied + others, max(len(copied), _NAMED_IN_ONE_LINE))
