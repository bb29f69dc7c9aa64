"""What the role's tasks ask of the helper, and what it answers. See tasks/helper.yml."""

from __future__ import annotations

import base64
import enum
import json
from dataclasses import dataclass

FOLDER = "/var/lib/gemma-forge-rollout"  # the role's files on the host, until the playbook ends


class RolloutError(Exception):
    """Stops the rollout on this host. A change that this process opened is restored as it ends.

    Ansible logs the message, so it must not quote a file or a command's output.
    """


class Verb(str, enum.Enum):
    """What a task wants done with one step of the plan."""

    SCAN = "scan"  # scan the whole host, for scan.yml
    CHECK = "check"  # tell what `apply` would do
    APPLY = "apply"  # try the step's change or prepare its reboot, and leave that open
    BOOTED = "booted"  # judge the host after that reboot
    REHEARSE = "rehearse"  # try the fixes of this step and of all later ones on a twin
    KEEP = "keep"
    RESTORE = "restore"


@dataclass(frozen=True)
class RoleRequest:
    """One call of the helper, with the role's variables."""

    verb: Verb
    step: int  # its position in the plan
    rollout: str  # differs each time that the playbook reaches this host
    lease: float
    boot_seconds: int
    fix_seconds: float
    content: str  # empty for the path that the plan names
    health_url: str
    health_command: str
    app_units: tuple[str, ...]
    app_data: tuple[str, ...]
    allow_reboot: bool
    rehearsal: bool
    target: str  # the host's name in the inventory
    # By the clock of the machine that runs Ansible, in ISO 8601:
    time: str
    today: str

    @classmethod
    def parse(cls, encoded: str) -> RoleRequest:
        """Read the request from JSON in base64, which no release of Ansible takes for a template.

        Older releases of Ansible turn the numbers into text.
        """
        given = json.loads(base64.b64decode(encoded))
        return cls(
            verb=Verb(given["verb"]),
            step=int(given["step"]),
            rollout=str(given["rollout"]),
            lease=float(given["lease"]),
            boot_seconds=int(given["boot_seconds"]),
            fix_seconds=float(given["fix_seconds"]),
            content=given["content"],
            health_url=given["health_url"],
            health_command=given["health_command"],
            app_units=tuple(f"{n.removesuffix('.service')}.service" for n in given["app_units"]),
            app_data=tuple(given["app_data"]),
            allow_reboot=given["allow_reboot"],
            rehearsal=given["rehearsal"],
            target=str(given["target"]),
            time=given["time"],
            today=given["today"],
        )


class Next(str, enum.Enum):
    """What an answer leaves for the role's tasks to do. They compare with these values."""

    NOTHING = ""
    JUDGE_CHANGE = "change"  # a change is open: probe it from outside, then keep or restore it
    REBOOT = "reboot"
    REHEARSE = "rehearse"  # nothing is open: ask for `rehearse`, and then for `apply` again
    REPORT_CHANGED = "needed"  # under --check: the step would change the host


@dataclass(frozen=True)
class RoleAnswer:
    """The helper's answer. Ansible logs the message, like that of a `RolloutError`."""

    message: str
    next: Next = Next.NOTHING

    def __str__(self) -> str:
        """Return the two lines that the tasks read."""
        return f"{one_line(self.message)}\n{self.next.value}"


def one_line(message: str) -> str:
    """Escape line breaks and all else that is not printable ASCII. A path may hold any of that."""
    return message.encode("unicode_escape").decode()
