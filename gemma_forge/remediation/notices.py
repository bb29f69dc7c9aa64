"""Record what restores did to files that may be someone else's."""

import contextlib

from gemma_forge import text
from gemma_forge.history import events
from gemma_forge.history.store import Record
from gemma_forge.target.channel import ConnectionLostError
from gemma_forge.target.host import Host
from gemma_forge.target.replies import Notice

_NAMED_IN_ONE_LINE = 10


async def tell(host: Host, record: Record) -> list[Notice]:
    """The host holds them until they are recorded, also those of its watchdog."""
    try:
        notices = await host.notices()
    except ConnectionLostError:
        return []
    alike: dict[tuple[str, str | None], list[Notice]] = {}
    for notice in notices:
        alike.setdefault((notice.reason, notice.copy), []).append(notice)
    for (reason, copy), group in alike.items():
        paths = text.some([notice.path for notice in group], _NAMED_IN_ONE_LINE)
        said = f"{paths}: {reason}.{f' Copy: {copy}' if copy else ''}"
        record.add(events.CopiesNamed(text=said, copies=group))
    if notices:
        with contextlib.suppress(ConnectionLostError):
            await host.forget_notices()
    return notices
