"""Tell which of a reboot's effects come from other people's settings. Changes nothing.

A reboot builds units, kernel settings, mounts and the firewall anew from files. What differs
afterwards is restored, unless a file that only someone else has changed accounts for it.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Collection, Sequence

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.system import files, sysctls, units
from gemma_forge.on_host.system.units import Unit
from gemma_forge.on_host.tracing import journal
from gemma_forge.on_host.tracing.coverage import Coverage

# For each part of the state, the files from which a boot builds it.
_SOURCES = {
    "sysctls": re.compile(r"/etc/sysctl\."),
    "mounts": re.compile(r"/etc/fstab$|/etc/systemd/.*\.mount$"),
    "firewall": re.compile(r"/etc/(firewalld/|(sysconfig/)?(nftables|ip6?tables))"),
    "network": re.compile(r"/etc/(NetworkManager/system-connections|sysconfig/network-scripts)/"),
}


def without_others(delta: Delta, own: Collection[str], since_ns: int, coverage: Coverage) -> Delta:
    """Return the delta without what other people's edits since `since_ns` account for.

    `own` holds the paths that the fixes wrote and the units that they gave orders about.
    """
    theirs = [
        path
        for path, info in journal.covered_settings(coverage)
        if info.st_mtime_ns > since_ns and not stat.S_ISDIR(info.st_mode) and path not in own
    ]
    own_names, their_names = (set(map(os.path.basename, paths)) for paths in (own, theirs))
    kept = dict(delta)
    moved_units = {
        name: pair
        for name, pair in delta.get("units", {}).items()
        if name in own_names or not _is_switched_by_others(*pair, has_new_link=name in their_names)
    }
    if "units" in delta:
        kept["units"] = moved_units
    for part, source in _SOURCES.items():
        if part not in delta or not (edited := list(filter(source.match, theirs))):
            continue
        if part in ("sysctls", "mounts"):
            words = _words_in(edited)
            kept[part] = {k: pair for k, pair in delta[part].items() if _word(part, k) not in words}
        elif not (any(map(source.match, own)) or own_names.intersection(units.NETWORK_UNITS)):
            kept[part] = {}
    return kept


def _is_switched_by_others(before: Unit | None, now: Unit | None, *, has_new_link: bool) -> bool:
    """Tell whether someone else enabled or disabled a unit that the fixes never touched."""
    if before and before.running:
        return before.wanted and not (now and (now.wanted or now.state == "failed"))
    return has_new_link


def _word(part: str, key: str) -> str:
    """Return the word by which a configuration file names this kernel setting or mount."""
    return sysctls.name_of(key) if part == "sysctls" else key


def _words_in(paths: Sequence[str]) -> set[str]:
    words: set[str] = set()
    for path in paths:
        with contextlib.suppress(OSError):
            words.update(re.findall(r"[^\s=]+", (files.text(path) or b"").decode(errors="replace")))
    return words
