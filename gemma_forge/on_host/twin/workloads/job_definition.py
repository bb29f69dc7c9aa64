"""Read what a job is made of, to notice an edit that makes it succeed by doing less."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import accounts, commands, files
from gemma_forge.protocol.fix import digest_of

_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_WORD = re.compile(r"[\w./+-]+")
# These only start another program or say something. They do none of a job's work.
_WRAPPERS = "su sudo runuser setpriv env nice sh bash true false echo printf logger"


@dataclass(frozen=True)
class JobDefinition:
    """A job's commands, with the site's own scripts that they name."""

    digest: str
    programs: tuple[str, ...]  # the programs that those name, without their folders

    @classmethod
    def of(cls, lines: Sequence[str]) -> JobDefinition:
        texts = [*lines, *map(files.text_of, programs.own_scripts(lines))]
        words = {word for text in texts for word in _WORD.findall(_COMMENT.sub("", text))}
        named = {os.path.basename(w) for w in words if shutil.which(w, path=commands.PATH)}
        named -= {*_WRAPPERS.split(), *accounts.users()}  # an account may share a program's name
        return cls(digest_of("\0".join(texts)), tuple(sorted(named)))

    def dropped_since(self, earlier: JobDefinition) -> str | None:
        """Name a program that an edit has taken out of the job, with no other in its place."""
        if not set(self.programs) < set(earlier.programs):
            return None
        return min(set(earlier.programs) - set(self.programs))
