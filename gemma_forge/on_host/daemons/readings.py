"""All readers, behind a cache: a reader runs again only when something it looked at has changed."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection
from typing import NamedTuple

from gemma_forge.on_host.daemons.accounts import Accounts
from gemma_forge.on_host.daemons.audit import Audit
from gemma_forge.on_host.daemons.chrony import Chrony
from gemma_forge.on_host.daemons.kernel import KernelArguments
from gemma_forge.on_host.daemons.modprobe import Modprobe
from gemma_forge.on_host.daemons.pam import Limits, Pam, PamOptions
from gemma_forge.on_host.daemons.reader import NoAnswerError, Reader, Setting, Source
from gemma_forge.on_host.daemons.resolver import Resolver
from gemma_forge.on_host.daemons.rsyslog import Rsyslog
from gemma_forge.on_host.daemons.shell import Shell
from gemma_forge.on_host.daemons.sshd import Sshd
from gemma_forge.on_host.daemons.sudo import Sudo
from gemma_forge.on_host.daemons.systemd import Sysctl, SystemdConf

READERS: dict[str, Reader] = {
    reader.program: reader
    for reader in (
        *(Sshd(), Sudo(), Accounts(), Sysctl(), Modprobe(), Audit(), Rsyslog(), Chrony()),
        *(Resolver(), Pam(), Limits(), Shell(is_login=True), Shell(is_login=False)),
        KernelArguments(),
        PamOptions("faillock", "/etc/security/faillock.conf"),
        PamOptions(
            "pwquality", "/etc/security/pwquality.conf.d/*.conf", "/etc/security/pwquality.conf"
        ),
        SystemdConf("system", "Manager"),
        SystemdConf("logind", "Login", "systemd-logind.service"),
        SystemdConf("journald", "Journal", "systemd-journald.service"),
        SystemdConf("coredump", "Coredump"),
    )
}


class Reading(NamedTuple):
    settings: list[Setting] | None  # None: the program cannot tell
    paths: frozenset[str]  # the files that the program reads


class Readings:
    def __init__(self) -> None:
        self._known: dict[str, tuple[Source, Reading]] = {}

    def of(self, programs: Collection[str] = READERS.keys()) -> dict[str, Reading]:
        for program in programs:
            if not (program in self._known and self._known[program][0].is_current):
                source = Source()
                self._known[program] = source, _read(READERS[program], source)
        return {program: self._known[program][1] for program in programs}


def _read(reader: Reader, source: Source) -> Reading:
    for place in reader.places:  # so that it is asked again, should it fail now
        for folder in filter(os.path.isdir, source.glob(f"{place}*")):
            source.glob(f"{glob.escape(folder)}/*")
    try:
        settings = list(reader.read(source))
    except NoAnswerError:
        return Reading(None, frozenset())
    unread = {setting.line.path for setting in settings if not setting.is_read}
    read = {setting.line.path for setting in settings if setting.is_read}
    return Reading(settings, frozenset(source.paths - (unread - read)))
