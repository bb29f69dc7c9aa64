"""Know which files a program generates from other files, and the command that generates them.

When someone has run that program since a fix, the fix's copies of its output are out of date. An
undo then restores only the sources, and runs the program again.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from gemma_forge.on_host.system import commands
from gemma_forge.on_host.system.commands import CommandOutput

RunCommand = Callable[[Sequence[str]], CommandOutput]


class FileGenerator(NamedTuple):
    """A program that generates files. `outputs` is a regular expression for their paths.

    The name and the command may refer to that expression's groups.
    """

    name: str
    outputs: str
    command: str
    # A command that fails if someone has edited the output by hand. Generating would wipe that
    # edit.
    check: str = ""


_GENERATORS = (
    FileGenerator("the dconf databases", r"/etc/dconf/db/[^/.]+$", "dconf update"),
    FileGenerator("the CA trust store", r"/etc/pki/ca-trust/extracted/", "update-ca-trust extract"),
    FileGenerator("the hardware database", r"/etc/udev/hwdb\.bin$", "systemd-hwdb update"),
    FileGenerator(
        "the crypto policy's back ends",
        r"/etc/crypto-policies/(?:back-ends|state)/",
        "update-crypto-policies",
        check="update-crypto-policies --check",
    ),
    FileGenerator(
        "authselect's files",
        r"/(?:etc|var/lib)/authselect/(?:\w+-auth|postlogin|nsswitch\.conf|dconf-\w+)$",
        "authselect apply-changes",
        check="authselect check",
    ),
    FileGenerator(
        r"the initramfs of \2",
        r"(/boot/initramfs-(\d[\w.+-]*)(?<!kdump)(?<!rescue-.{32})\.img)$",
        r"dracut --force \1 \2",
    ),
)


class Rebuild(NamedTuple):
    """One run of a generator, with the groups in its name and command filled in."""

    name: str
    generator: FileGenerator
    command: str

    def owns(self, path: str) -> bool:
        """Tell whether this run generates the path."""
        return _rebuild_of(path) == self

    def carry_out(self, run: RunCommand) -> CommandOutput | None:
        """Run the generator, unless the undo has removed it with its package."""
        argv = self.command.split()
        return run(argv) if shutil.which(argv[0], path=commands.PATH) else None


def needed(stale: Collection[str]) -> list[Rebuild]:
    """List the runs that would generate these paths again, except any that would wipe an edit."""
    found: Iterable[Rebuild] = filter(None, dict.fromkeys(map(_rebuild_of, sorted(stale))))
    return [one for one in found if _is_unedited(one.generator)]


def _is_unedited(generator: FileGenerator) -> bool:
    return not generator.check or commands.run(generator.check.split()).status == 0


def _rebuild_of(path: str) -> Rebuild | None:
    for generator in _GENERATORS:
        if found := re.match(generator.outputs, path):
            return Rebuild(found.expand(generator.name), generator, found.expand(generator.command))
    return None
