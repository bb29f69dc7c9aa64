"""Run a watcher beside other work, until that work ends."""

import asyncio
from collections.abc import Coroutine
from typing import Never, TypeVar

from gemma_forge.remediation.shielding import shielded

T = TypeVar("T")


async def watched(
    work: Coroutine[object, object, T], watcher: Coroutine[object, object, Never]
) -> T:
    """Run `watcher` until `work` ends. If either raises, the other is cancelled."""
    working, watching = asyncio.create_task(work), asyncio.create_task(watcher)
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await shielded(_stop(watching, working))
    return working.result()


async def _stop(*tasks: asyncio.Task[object]) -> None:
    """Cancel the tasks, wait for them, and raise the first error. A restore is not cut short."""
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled() and (error := task.exception()):
            raise error
