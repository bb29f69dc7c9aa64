"""Ask rpm what the installed packages hold and need. Changes nothing.

A package is named by its key: NAME-VERSION-RELEASE.ARCH.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gemma_forge.on_host.system.commands import run

_KEY = r"key %{NAME}-%{VERSION}-%{RELEASE}.%{ARCH}\n"
_FILES = r"[%{FILEFLAGS}\t%{FILEMODES}\t%{FILEDIGESTS}%{FILELINKTOS}\t%{FILENAMES}\n]"
_IS_CONFIG = 1  # RPMFILE_CONFIG
_PATHS_IN_ONE_CALL = 500
_NEEDED = re.compile(r"^\s*(\S+).* is needed by (?:\(installed\) )?(\S+)", re.MULTILINE)
# dnf's `installonlypkgs`, and rpm's signing keys.
_SIDE_BY_SIDE = (
    *("kernel", "installonlypkg(kernel)", "installonlypkg(kernel-module)", "installonlypkg(vm)"),
    *("multiversion(kernel)", "gpg-pubkey"),
)


class Shipped(NamedTuple):
    """A file as its package has it."""

    mode: int
    content: str  # its digest, or a link's target
    is_config: bool


def files_of(keys: Iterable[str]) -> dict[str, Shipped]:
    """List these packages' files by their real paths, since a package may say /lib or /sbin."""
    real = functools.lru_cache(maxsize=None)(os.path.realpath)
    found = {}
    for key in keys:
        for row in run(["rpm", "--query", "--qf", _FILES, "--", key]).stdout.splitlines():
            if fields := re.fullmatch(r"(\d+)\t(\d+)\t(.*)\t(/.*)", row):
                folder, name = os.path.split(fields[4])
                is_config = bool(int(fields[1]) & _IS_CONFIG)
                found[os.path.join(real(folder), name)] = Shipped(
                    int(fields[2]), fields[3], is_config
                )
    return found


def owners(paths: Sequence[str]) -> set[str]:
    """Find the packages that own any of these paths."""
    starts = range(0, len(paths), _PATHS_IN_ONE_CALL)
    return {key for n in starts for key in _keys("--file", paths[n : n + _PATHS_IN_ONE_CALL])}


def other_versions(names: Mapping[str, str], installed: Mapping[str, str]) -> dict[str, str]:
    """Map each key that is not installed to the installed version of the same package, if any.

    Both arguments hold names by key. One kernel is not another version of the next.
    """
    alike = {key: name for key, name in installed.items() if name in names.values()}
    missing = names.keys() - installed.keys()
    apart = _keys("--whatprovides", _SIDE_BY_SIDE) if alike and missing else set()
    return {
        key: other
        for key in missing
        for other, name in alike.items()
        if name == names[key] and name not in _SIDE_BY_SIDE and other not in apart
        if _arch(key) == _arch(other) or "noarch" in (_arch(key), _arch(other))
    }


def in_use(keys: Collection[str]) -> dict[str, list[str]]:
    """Find those of these packages that others require, each with the ones that require it."""
    left, found = set(keys), dict[str, list[str]]()
    while left:
        refusal = run(["rpm", "--erase", "--test", *left]).stderr
        for capability, dependent in _NEEDED.findall(refusal):
            for key in left & _keys("--whatprovides", [capability]):
                found[key] = sorted({*found.get(key, ()), dependent})
        if left.isdisjoint(found):
            break
        left -= found.keys()
    return found


def _keys(selector: str, words: Sequence[str]) -> set[str]:
    said = run(["rpm", "--query", "--qf", _KEY, selector, "--", *words]).stdout
    return set(re.findall(r"^key (\S+)$", said, re.MULTILINE))


def _arch(key: str) -> str:
    return key.rpartition(".")[2]
