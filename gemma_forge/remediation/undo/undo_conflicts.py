"""Say why a fix cannot be undone, and what a person can do about it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.protocol.messages.undo import Effects, Obstacle, ObstacleKind
from gemma_forge.protocol.wording import some


@dataclass(frozen=True)
class Conflict:
    """Why a fix cannot be undone, and how to get past that, in words for a person.

    It comes from an `Obstacle` that the host foresaw, or from a failure of the undo itself.
    """

    cause: str
    cure: str  # its commands are for root on the host

    def __str__(self) -> str:
        return f"{self.cause} {self.cure}"


def of_obstacle(obstacle: Obstacle, other_writers: Sequence[str]) -> Conflict:
    """Describe an obstacle that the host has found.

    `other_writers` are the rules whose fixes stay and have written to the same file.
    """
    cause, cure = _cause_and_cure(obstacle)
    if other_writers and obstacle.kind not in (ObstacleKind.BROUGHT, ObstacleKind.USED):
        cure += f" If the fix of {some(other_writers, 12)} made that change, undo it too."
    return Conflict(cause, cure)


def _cause_and_cure(obstacle: Obstacle) -> tuple[str, str]:
    name, quoted, detail = obstacle.subject, shlex.quote(obstacle.subject), obstacle.detail
    match obstacle.kind:
        case ObstacleKind.LINES:
            return (
                f"The fix's own lines in {name} have been edited.",
                f"Put them back as the fix left them: `diff {detail[0]} {quoted}` shows the edits.",
            )
        case ObstacleKind.MADE:
            return (
                f"The fix made {name}, and it has been changed.",
                "Save what you need of it, and delete it.",
            )
        case ObstacleKind.FILE if detail:
            return (
                f"{name} has been changed, and cannot be merged.",
                "Save what you need of it, and put back the version from before the fix: "
                f"`cp {detail[0]} {quoted}`.",
            )
        case ObstacleKind.FILE:
            return (
                f"{name} has been replaced.",
                "Delete it, or make it what it was before the fix.",
            )
        case ObstacleKind.ACCESS:
            return (
                f"The owner, mode, ACL or label that the fix gave {name} has been changed.",
                f"Set it as it was before the fix: `chown {detail[0]} {quoted}; "
                f"chmod {detail[1]} {quoted}`.",
            )
        case ObstacleKind.NEEDED:
            return (
                f"The fix installed {name}, which is now required by {some(detail, 6)}.",
                f"If that can go too, run `dnf remove {quoted}`.",
            )
        case ObstacleKind.MODULE:
            return (
                f"The fix's SELinux module {name} has been replaced.",
                f"If the new one can go too, run `semodule -X {detail[0]} -r {quoted}`.",
            )
        case ObstacleKind.USED:
            return (
                f"The fix installed {name}, which the fix of {some(detail, 6)} needs.",
                "Resolve the conflict that keeps that fix in place, and both can be undone.",
            )
        case ObstacleKind.BROUGHT:
            return (
                f"The fix's package brought {name}, which is in conflict for another fix.",
                "Resolve that conflict first.",
            )


def of_failure(failure: str, error: str | None, effects: Effects) -> Conflict | None:
    """Word something that could not be undone. Returns None if it is not this fix's.

    `failure` is its name. Only a rebuild has an `error`, which its program printed.
    """
    if error is not None:
        if failure not in effects.rebuilds:
            return None
        return Conflict(
            f"Without the fix, the host cannot rebuild {failure}: {error.rstrip('.')}.",
            "Mend or remove what that message names.",
        )
    quoted = shlex.quote(failure)
    if failure in effects.removes and failure in effects.installs:
        return Conflict(
            f"dnf could not bring back the earlier version of {failure}.",
            f"Check that a repository has it: `dnf --showduplicates list {quoted}`.",
        )
    if failure in (*effects.installs, *effects.removes):
        verb = "install" if failure in effects.installs else "remove"
        return Conflict(f"dnf could not {verb} {failure}.", f"`dnf {verb} {quoted}` shows why.")
    if failure in (*effects.files, *effects.runtime):
        return Conflict(
            f"{failure} could not be restored.",
            "Look in the host's journal for the cause, and mend it.",
        )
    return None
