"""Ask the lab's app every 50 ms while a contender works, and count the requests that fail.

The asking runs as a program in the network of the lab's gateway. The lab's forwarded port would
start two processes for each request, and so slow down the run that is being timed.
"""

import contextlib
import http.client
import sqlite3
import subprocess
import sys
import time
from datetime import datetime

GUEST = "192.0.2.2"
PAUSE_SECONDS = 0.05
ANSWER_SECONDS = 2


def answers():
    with contextlib.closing(http.client.HTTPConnection(GUEST, timeout=ANSWER_SECONDS)) as app:
        try:
            app.request("GET", "/health")
            return app.getresponse().status == http.client.OK
        except (OSError, http.client.HTTPException):
            return False


def ask_forever():
    """Print a line for each request: when it began, when it ended, and whether it worked."""
    while True:
        began = time.time()
        result = "ok" if answers() else "failed"
        print(began, time.time(), result, flush=True)
        time.sleep(max(began + PAUSE_SECONDS - time.time(), 0))


@contextlib.contextmanager
def watching(lab, log):
    """Ask the app while the block runs, and write the results to `log`."""
    argv = ["ip", "netns", "exec", f"{lab.name}-net", sys.executable, "-I", __file__]
    with log.open("w") as file, subprocess.Popen(argv, stdout=file) as asker:
        try:
            yield
            assert asker.poll() is None, "The program that asks the app has ended early."
        finally:
            asker.kill()


def reboots(state):
    """List a run's reboots, each from its announcement to the probes that follow it."""
    with contextlib.closing(sqlite3.connect(state / "runs.sqlite")) as database:
        statement = "SELECT kind, time FROM events WHERE kind IN ('reboot', 'health') ORDER BY id"
        events = database.execute(statement).fetchall()
    found, began = [], None
    for kind, spelled in events:
        moment = datetime.fromisoformat(spelled).timestamp()
        if kind == "reboot":
            began = began or moment
        elif began:
            found.append((began, moment))
            began = None
    return found


def failures(log, during_reboots):
    """Count the requests in the log, and the failed ones that overlap none of the reboots."""
    requests = [line.split() for line in log.read_text().splitlines()]
    failed = [(float(began), float(ended)) for began, ended, result in requests if result != "ok"]
    outside = [
        began
        for began, ended in failed
        if not any(first <= ended and began <= last for first, last in during_reboots)
    ]
    return {"Requests to the app": len(requests), "Failed outside the reboot": len(outside)}


if __name__ == "__main__":
    ask_forever()
