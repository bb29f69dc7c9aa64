"""A fix: a shell script, the rules that it is for, and where it comes from.

The source decides how far the script is trusted, so it stays with the script wherever that runs
again: in a trial, after a failed reboot, in an undo and in the Ansible role.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, replace
from enum import Enum

# Does what initscripts' `service` does: it runs the package's own script for the verb if there is
# one, as there is for auditd, and else systemctl. It is one line, so that no line number moves.
_SERVICE_COMMAND = (
    "type service >/dev/null 2>&1 || service() { "
    'local action="/usr/libexec/initscripts/legacy-actions/${1%.service}/${2-}"; '
    'if [[ -f $action && -x $action ]]; then "$action" "${@:3}"; '
    'else systemctl "${2-}" "${1%.service}.service"; fi; }; '
)
BLAMED_LINE = re.compile(r"fix\.sh: line (\d+)")  # how bash names a line of a fix that failed
_CALLS_SERVICE = re.compile(r"(?m)^[^#\n]*(?<![\w./-])service[ \t]")


class FixSource(str, Enum):
    """Who wrote a fix. The record, the host's store and plan.json hold these values."""

    VENDOR = "vendor"  # the SCAP content's own fix
    BUILT_IN = "built-in"  # shipped with gemma-forge, and filled in from the site file
    SITE = "site"  # a script in the site's `fixes` folder
    UNREVIEWED = "unreviewed"  # a model's script in that folder, which no person has reviewed yet
    MODEL = "model"  # the Worker wrote it for this change
    PROVED = "proved"  # it closed the rule in an earlier run, and is trusted like a model's
    PROPOSAL = "proposal"  # a model wrote it, and a person has accepted its side effects
    EDITED = "edited"  # a ready fix that a person edited when asked to approve it
    UNKNOWN = "unknown"  # the host has kept it without its source, and the record lacks it

    @property
    def is_by_model(self) -> bool:
        """Tell whether a model wrote the script, or may have.

        Such a script is allowed fewer side effects, and is given none of the site's secrets.
        """
        return self not in (FixSource.VENDOR, FixSource.BUILT_IN, FixSource.SITE, FixSource.EDITED)

    @property
    def is_chosen_by_site(self) -> bool:
        """Tell whether a person has written or accepted the script for this site's hosts."""
        return self in (FixSource.SITE, FixSource.PROPOSAL)

    @property
    def is_packaged(self) -> bool:
        """Tell whether the script is a file of the content, of gemma-forge or of the site.

        Such scripts get a longer time limit, and their output is not screened for private files.
        """
        return self not in (FixSource.MODEL, FixSource.PROVED, FixSource.PROPOSAL, FixSource.EDITED)

    @property
    def label(self) -> str:
        """Return what a fix from this source is called in a sentence."""
        return _LABELS[self]

    @property
    def plural(self) -> str:
        return self.label + ("es" if self.label.endswith("x") else "s")


_LABELS = {
    FixSource.VENDOR: "vendor fix",
    FixSource.BUILT_IN: "built-in fix",
    FixSource.SITE: "site's fix",
    FixSource.UNREVIEWED: "site's unreviewed fix",
    FixSource.MODEL: "script",
    FixSource.PROVED: "proved script",
    FixSource.PROPOSAL: "proposal",
    FixSource.EDITED: "edited vendor fix",
    FixSource.UNKNOWN: "fix",
}


@dataclass(frozen=True)
class Fix:
    """One script, with its rules and its source.

    The Worker's script is for all the rules that the Worker was handed. Any other fix is called a
    ready fix. It is for one rule, so that a batch can go on without it; where two ready fixes have
    the same script, that runs once.
    """

    rule_ids: tuple[str, ...]
    script: str
    source: FixSource
    proved_in: str | None = None  # for a proved script, the id of the run that proved it

    @property
    def is_ready(self) -> bool:
        """Tell whether the script existed before its change, so that no model had to write it."""
        return self.source is not FixSource.MODEL

    @property
    def digest(self) -> str:
        return digest_of(self.script)

    def edited(self, script: str) -> Fix:
        """Return the fix as a person has edited it. The Worker's script stays a model's."""
        if script == self.script:
            return self
        if self.is_ready:
            return Fix(self.rule_ids, script, FixSource.EDITED)
        return replace(self, script=script)


def digest_of(script: str) -> str:
    """Return the SHA-256 of a script, by which saved plans name it."""
    return hashlib.sha256(script.encode(errors="surrogateescape")).hexdigest()


def in_sequence(first: str, second: str) -> str:
    """Join two scripts, so that the second runs only if the first succeeds."""
    # The status is tested on a line of its own, since `||` would turn the first's `set -e` off.
    return f"(\n{first.rstrip()}\n)\n[ $? = 0 ] || exit 1\n{second}"


def as_run(script: str) -> bytes:
    """Return what bash is given to run a fix, on the host and on the twin.

    Cloud images of EL 9.5 and later lack `service`, with which vendor fixes restart auditd. So a
    script that calls it gets a function of that name, where the host has no such command.
    """
    return (_SERVICE_COMMAND + script if _CALLS_SERVICE.search(script) else script).encode()
