"""Which paths and names a rule has a bearing on, on this host."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

from gemma_forge.on_host.daemons.accounts import local_accounts
from gemma_forge.on_host.daemons.common.reader import Source
from gemma_forge.on_host.daemons.common.readings import Reading
from gemma_forge.on_host.daemons.common.registry import READERS
from gemma_forge.on_host.system import files, packages
from gemma_forge.protocol.rule_spec import HOMES, RuleSpec, words_in

# A tool writes the second for a rule about the first, so no line there is the site's own.
_WRITTEN_BY_TOOLS = {
    "/etc/crypto-policies": "/etc/crypto-policies/",
    "/etc/pam.d": "/var/lib/authselect/",
}
_GO_TOGETHER = {"/etc/pam.d": "/etc/authselect/", "/etc/default/grub": "/boot/"}
_PLAIN_VALUE = re.compile(r"[\d.-]+|yes|no|on|off|true|false|none")
_SHORTEST_TELLING_WORD = 5


class RuleScope:
    def __init__(
        self, demand: RuleSpec, vendor_fix: str, readings: Iterable[Mapping[str, Reading]]
    ) -> None:
        """What a vendor's fix names, it changes on purpose."""
        self.demand = demand
        named = words_in(re.sub(r"(?m)^\s*#.*", "", vendor_fix))
        named += [word for wanted in demand.wanted for word in words_in(wanted.word)]
        self._words = {_spelled(w) for w in (*demand.words, *named) if not is_plain_value(w)}
        self.programs = {
            program
            for program, reader in READERS.items()
            if any(path.startswith(reader.places) for path in demand.paths)
        }
        self._read = {p for one in readings for name in self.programs for p in one[name].paths}
        self._whole = (*demand.whole_files, *self._beside(_WRITTEN_BY_TOOLS))
        self._paths = (*demand.paths, *self._whole, *self._beside(_GO_TOGETHER))
        if HOMES in demand.paths:
            self._paths += tuple(a.home for a in local_accounts(Source()) if a.home.count("/") > 1)
            self._paths += ("/root",)

    def names(self, text: str) -> bool:
        """Whether the rule has every word of it."""
        found = words_in(text)
        return bool(found) and all(_spelled(word) in self._words for word in found)

    def names_some_of(self, text: str) -> bool:
        return any(map(self.names, words_in(text)))

    def is_mentioned_in(self, text: str) -> bool:
        long = (word for word in words_in(text) if len(word) >= _SHORTEST_TELLING_WORD)
        return any(map(self.names, long))

    def names_unit(self, unit: str) -> bool:
        stem = unit.rpartition(".")[0] or unit
        return self.names(stem) or self.names(stem.removeprefix("systemd-"))

    def covers(self, path: str) -> bool:
        topic = re.match(r"/(?:etc|var/lib)/([\w-]{5,})", path)
        is_topic = bool(topic and topic[1] != "systemd" and self.names(topic[1]))
        return is_topic or path in self._read or path.startswith(self._paths)

    def lays_down(self, path: str) -> bool:
        return path.startswith(self._whole)

    def _beside(self, pairs: Mapping[str, str]) -> list[str]:
        paths = self.demand.paths
        return [other for one, other in pairs.items() if any(p.startswith(one) for p in paths)]


def is_plain_value(word: str) -> bool:
    """So common that it says nothing about whose setting it is."""
    return bool(_PLAIN_VALUE.fullmatch(word))


def _spelled(word: str) -> str:
    return word.replace("-", "_")


def was_as_packaged(path: str, was: files.FileState | None) -> bool:
    """Then nothing in it was the site's own."""
    if not (was and was.is_file and was.content and os.path.isabs(path)):
        return False
    return any(shipped.content == was.content for shipped in packages.as_shipped(path))
