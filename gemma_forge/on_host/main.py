"""The helper's command line. The archive's `__main__` runs the two commands of the twin.

| Command           | Run by         | Does                                                |
| ----------------- | -------------- | --------------------------------------------------- |
| `serve`           | the controller | answers requests on standard input                  |
| `step`            | Ansible        | takes one step of the role                          |
| `watch LEASE`     | systemd        | is the watchdog                                     |
| `keep-twin`       | systemd        | is the twin's keeper                                |
| `reside`          | the twin       | is the helper inside the twin                       |
| `fall-back`       | systemd        | leaves a trial boot that has failed                 |
| `restore`, `keep` | a person       | restores the open change, or accepts the host as is |
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable

from gemma_forge.on_host.boot import guard
from gemma_forge.on_host.checkpoint import claim, watchdog
from gemma_forge.on_host.checkpoint.claim import Claim
from gemma_forge.on_host.checkpoint.lifecycle import Checkpoints
from gemma_forge.on_host.store import copies, store_dir
from gemma_forge.protocol.messages.session import Access

EntryPoint = Callable[[Claim, Checkpoints], None]


def main(serve: EntryPoint, take_step: EntryPoint) -> None:
    """Run the command. The archive's `__main__` passes in the two that load much more code."""
    command = sys.argv[1:]
    mine = Claim()
    checkpoints = Checkpoints(mine)
    try:
        if command == ["serve"]:
            serve(mine, checkpoints)
        elif command == ["step"]:
            take_step(mine, checkpoints)
        elif command[:1] == ["watch"]:
            _watch(float(command[1]), mine, checkpoints)
        elif command == ["fall-back"]:
            print(
                "The trial boot has failed. Restoring the files that the fixes changed.", flush=True
            )
            guard.mount_disks()
            checkpoints.reboot_to_good_entry()
        elif command not in (["restore"], ["keep"]):
            sys.exit(f"usage: python3 {sys.argv[0]} restore|keep")
        elif mine.take() is not Access.MINE:
            sys.exit("A gemma-forge run or its watchdog is working on this host. Try again later.")
        elif command == ["keep"]:
            checkpoints.accept()
        elif left := _restore(checkpoints):
            sys.exit("Not restored:\n" + "\n".join(map(ascii, left)))
    finally:
        checkpoints.close()


def _watch(lease: float, mine: Claim, checkpoints: Checkpoints) -> None:
    """Wait until the claim's holder falls silent, and then restore any change that is open.

    The holder is killed before the manifest is read, so it cannot keep the change meanwhile.
    """

    def patience() -> float:
        """Return how long the silence may last.

        In a trial boot the watchdog must act before the guard's deadline, because the guard cannot
        reboot while a fix's rules block programs from running.
        """
        with contextlib.suppress(OSError):  # the verdict has just removed the guard
            if guard.is_trial_boot():
                return min(lease, guard.seconds() / 2)
        return lease

    watchdog.report_ready()
    while not mine.held:
        watchdog.wait_for_silence(patience)
        checkpoints.lift_exec_blocks()  # or even the claim's file may not open
        claim.evict()
        time.sleep(0.5)
        mine.take()
    if guard.is_trial_boot() and store_dir.manifest() in (store_dir.OPEN, store_dir.RESTORING):
        print("Nobody has confirmed the trial boot. Going back to the last good one.", flush=True)
        checkpoints.reboot_to_good_entry()
    elif store_dir.manifest() in (store_dir.OPEN, store_dir.RESTORING):
        print("The lease has run out. Restoring the checkpoint.", flush=True)
        left = _restore(checkpoints)
        print(f"Not restored: {left!a}" if left else "Restored and verified.", flush=True)


def _restore(checkpoints: Checkpoints) -> list[str]:
    """Restore, and print the notices. They stay on the host, so the next run reports them too."""
    left = checkpoints.restore()
    for notice in copies.pending_notices(store_dir.COPIES):
        print(copies.sentence(notice), flush=True)
    return left
