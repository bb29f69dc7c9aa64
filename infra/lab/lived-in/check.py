"""Is all the work whole, and is every worker still at it?"""

import subprocess
import time
from collections import Counter

from work import Work
from workers import WORKERS, Start

PATIENCE_SECONDS = 15
CRON_SECONDS = 60


def check() -> bool:
    """Prints a line of counts for each worker, and a line for each loss."""
    began, whole = time.time(), True
    for worker in WORKERS.values():
        work = Work(worker)
        try:
            losses = _stall(work, began)
            counts, found = _survey(work)
        except (OSError, ValueError) as error:
            counts, losses, found = "unknown", [f"cannot be checked: {error}"], []
        print(f"{worker.name}: {counts}")
        for loss in dict.fromkeys(losses + found):
            print(f"LOST {worker.name}: {loss}")
            whole = False
    return whole


def _stall(work: Work, began: float) -> list[str]:
    """A service must take a step during the check. The cron job is awaited only when overdue."""
    since, deadline = began, began + PATIENCE_SECONDS
    if work.worker.start is Start.ON_DEMAND:
        return []
    if work.worker.start is Start.CRON:
        if not _cron_runs_by(deadline):
            return ["makes no progress: crond is not running"]
        since, deadline = since - CRON_SECONDS - PATIENCE_SECONDS, deadline + CRON_SECONDS
    while True:
        with work.ledger.locked() as entry:
            if entry.done_at > since:
                return []
        if time.time() > deadline:
            return [f"makes no progress after step {entry.done}: {entry.error or 'not running'}"]
        time.sleep(0.1)


def _cron_runs_by(deadline: float) -> bool:
    while subprocess.run(["systemctl", "is-active", "--quiet", "crond"], check=False).returncode:
        if time.time() > deadline:
            return False
        time.sleep(0.5)
    return True


def _survey(work: Work) -> tuple[str, list[str]]:
    with work.ledger.locked() as entry:
        expected = work.expected_after(entry.done)
        half_done = work.next_actions(entry) if entry.next_is_begun else []
        unsettled = {path for action in half_done for path in action.paths()}
        losses = work.ledger.losses()
        losses += work.faults(entry, (path for path in expected if path not in unsettled))
    counts = Counter({"steps": entry.done})
    for state in expected.values():
        counts[state.counted_as] += state.count()
    return ", ".join(f"{name} {count}" for name, count in counts.items()), losses
