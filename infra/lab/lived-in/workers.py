"""Who works on the lived-in lab. What each does at a step follows from the step's number alone."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from actions import (
    Action,
    AddAccount,
    Append,
    AppendToOpenFile,
    Insert,
    Log,
    Point,
    Remove,
    RemoveFolder,
    RenameFolder,
    Replace,
    Rotate,
    Write,
)

ORDERS_KEPT = 7200  # an hour's
RELEASES_KEPT = 3
LINES_PER_LOG = 4
# logrotate keeps nine old logs, and drops one early whenever it is killed halfway.
LOG_LINES_KEPT = 7 * LINES_PER_LOG


class Start(Enum):
    SERVICE = auto()
    CRON = auto()
    ON_DEMAND = auto()


@dataclass(frozen=True)
class Worker:
    name: str
    account: str
    actions: Callable[[int], Iterator[Action]]  # of a step, counted from 1; each path once
    start: Start = Start.SERVICE
    pause: float = 1


def orders(step: int) -> Iterator[Action]:
    yield Write(f"/srv/orders/order-{step}.json", f'{{"order": {step}}}\n')
    yield AppendToOpenFile("/srv/orders/journal.txt", f"took order {step}")
    if step > ORDERS_KEPT:
        yield Remove(f"/srv/orders/order-{step - ORDERS_KEPT}.json")


def status(step: int) -> Iterator[Action]:
    yield Replace("/srv/status/status.yaml", f"orders: {step}\n")
    yield Write("/srv/status/index.html", f"<p>Orders: {step}</p>\n")
    yield Insert("/srv/status/orders.db3", step)


def gateway(step: int) -> Iterator[Action]:
    rotations, line = divmod(step, LINES_PER_LOG + 1)
    if line:
        yield Log("/opt/gateway/access.log", step - rotations, LOG_LINES_KEPT)
    else:
        yield Rotate("/opt/gateway/access.log", "/etc/logrotate.d/gateway")


def deploy(step: int) -> Iterator[Action]:
    release, turn = divmod(step + 1, 2)
    releases = "/opt/storefront/releases"
    if turn == 0:
        yield Write(f"{releases}/{release}/app.py", f"RELEASE = {release}\n")
        if release > RELEASES_KEPT:
            yield RemoveFolder(f"{releases}/{release - RELEASES_KEPT}", "app.py")
    else:
        yield Point("/opt/storefront/current", f"releases/{release}")
        yield Replace("/usr/local/share/storefront/release.conf", f"release={release}\n")
        yield Append("/usr/local/share/storefront/deployed.txt", f"deployed {release}")


def _public_key(comment: str) -> str:
    """Well formed, and nobody holds its private half."""
    blob = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + hashlib.sha256(comment.encode()).digest()
    return f"ssh-ed25519 {base64.b64encode(blob).decode()} {comment}\n"


def user(home: str, step: int) -> Iterator[Action]:
    lap, turn = divmod(step + 5, 6)
    work, keys = f"{home}/work", f"{home}/.ssh/authorized_keys"
    yield Write(f"{work}/model.py", f"VERSION = {step}\n")
    match turn:
        case 0:
            yield Write(f"{work}/project-{lap}/notes.md", f"# Notes {lap}\n")
            yield Write(f"{work}/draft-{lap}.txt", f"draft {lap}\n")
        case 1:
            yield Write(keys, _public_key(f"laptop-{lap}"))
            yield Append(f"{home}/.bashrc", f"alias job{lap}='~/work/job-{lap}.sh'")
        case 2:
            yield RenameFolder(f"{work}/project-{lap}", "notes.md", f"{work}/project-{lap + 1}")
        case 3:
            yield Write(f"{work}/job-{lap}.sh", f"#!/bin/sh\necho job {lap}\n")
            yield Write(f"{work}/page-{lap}.html", f"<p>Page {lap}</p>\n")
        case 4:
            yield Remove(f"{work}/draft-{lap}.txt")
        case 5 if lap % 2 == 0:
            yield Remove(keys)


def oncall(step: int) -> Iterator[Action]:
    yield Append("/root/runbook/handover.txt", f"checked {step}")
    yield Replace("/root/runbook/backup.conf", f"generation={step}\n")
    if step % 6 == 1:
        yield Write(f"/root/runbook/mend-{step}.sh", f"#!/bin/sh\necho mend {step}\n")


def reports(step: int) -> Iterator[Action]:
    yield Write(f"/srv/reports/report-{step}.csv", f"report,{step}\n")
    yield Append("/srv/reports/index.txt", f"report-{step}.csv")


def admin_works(step: int) -> Iterator[Action]:
    name = f"contractor{step}"
    yield AddAccount(f"/home/{name}", name)
    yield Append("/etc/hosts", f"198.51.100.{step % 256} build{step}.example")
    yield Append("/etc/security/limits.conf", f"{name} soft nofile 4096")


WORKERS = {
    worker.name: worker
    for worker in (
        Worker("orders", "root", orders, pause=0.5),
        Worker("status", "status", status),
        Worker("gateway", "root", gateway),
        Worker("deploy", "root", deploy),
        Worker("analyst", "analyst", partial(user, "/home/analyst")),
        Worker("developer", "developer", partial(user, "/home/developer")),
        Worker("oncall", "root", oncall),
        Worker("reports", "root", reports, Start.CRON),
        Worker("admin-works", "root", admin_works, Start.ON_DEMAND),
    )
}
