"""A turn late in a long run costs what an early one does."""

import json

from tests.support.long_run import long_run
from tests.support.runs import run


async def test_prompts_do_not_grow_with_the_run(server):
    """Each rule gets five attempts, so the second half differs only in the history behind it."""
    await run(long_run(server, rules=8, attempts=5), server)
    for requests in server.requests.values():
        sizes = [len(json.dumps(request["messages"])) for request in requests]
        assert max(sizes[len(sizes) // 2 :]) <= 1.1 * max(sizes[: len(sizes) // 2])
