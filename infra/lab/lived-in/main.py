"""The lived-in lab's program in the guest: main.py check | enrol | run WORKER | step WORKER"""

import os
import sys
from pathlib import Path

from check import check
from ledger import Ledger
from work import SETBACKS, Work
from workers import WORKERS, Start

COMMAND = f"/usr/bin/python3 -B {Path(__file__).resolve()}"
UNIT = """\
[Unit]
Description=Lived-in lab: {name}
StartLimitIntervalSec=0

[Service]
User={account}
ExecStart={command} run {name}
Restart=always
RestartSec=500ms

[Install]
WantedBy=multi-user.target
"""


def enrol() -> None:
    """Give each worker its ledger, and its unit or cron entry."""
    for name, worker in WORKERS.items():
        Ledger(name).create(worker.account)
        if worker.start is Start.SERVICE:
            unit = UNIT.format(name=name, account=worker.account, command=COMMAND)
            Path(f"/etc/systemd/system/lived-in-{name}.service").write_text(unit)
        elif worker.start is Start.CRON:
            entry = f'MAILTO=""\n* * * * * {worker.account} {COMMAND} step {name}\n'
            Path(f"/etc/cron.d/lived-in-{name}").write_text(entry)


def main() -> None:
    os.umask(0o022)
    match sys.argv[1:]:
        case ["check"]:
            sys.exit(0 if check() else 1)
        case ["enrol"]:
            enrol()
        case ["run", name] if name in WORKERS:
            Work(WORKERS[name]).go_on()
        case ["step", name] if name in WORKERS:
            try:
                Work(WORKERS[name]).step()
            except SETBACKS as error:
                sys.exit(f"{name}: {error}")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
