"""Protect work that neither Ctrl-C nor the time limit may leave half done."""

import asyncio
from collections.abc import Coroutine
from typing import TypeVar

T = TypeVar("T")


async def shielded(work: Coroutine[object, object, T]) -> T:
    """Run the work to its end even if the caller is cancelled, and only then raise that."""
    task = asyncio.create_task(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    result = task.result()
    if cancelled:
        raise cancelled
    return result
