"""Ask rpm which packages are installed, and what they hold and need. Changes nothing.

A package is identified by its key, which is NAME-VERSION-RELEASE.ARCH.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gemma_forge.on_host.system import commands

# The query formats whose output `parse_keys` and `parse_files` read.
KEY_FORMAT = r"key %{NAME}-%{VERSION}-%{RELEASE}.%{ARCH}\n"
FILES_FORMAT = r"[%{FILEFLAGS}\t%{FILEMODES}\t%{FILEDIGESTS}%{FILELINKTOS}\t%{FILENAMES}\n]"
_IS_CONFIG = 1  # RPMFILE_CONFIG
_PATHS_IN_ONE_CALL = 500
_NEEDED = re.compile(r"^\s*(\S+).* is needed by (?:\(installed\) )?(\S+)", re.MULTILINE)
# Several versions of these can be installed at once: dnf's `installonlypkgs`, and signing keys.
_SIDE_BY_SIDE = (
    *("kernel", "installonlypkg(kernel)", "installonlypkg(kernel-module)", "installonlypkg(vm)"),
    *("multiversion(kernel)", "gpg-pubkey"),
)


class Shipped(NamedTuple):
    """A file as its package has it."""

    mode: int
    content: str  # its digest, or a link's target
    is_config: bool


class Dependency(NamedTuple):
    """Something that an installed package requires."""

    capability: str  # such as `libaudit.so.1()(64bit)`
    needed_by: str  # that package, as rpm names it


def installed() -> dict[str, str]:
    """Map the key of each installed package to its name."""
    listed = commands.output("rpm", "--query", "--all", "--qf", KEY_FORMAT)
    return {key: name_of(key) for key in parse_keys(listed)}


def name_of(key: str) -> str:
    """Return the name in a key. A name may hold dashes, but a version and a release may not."""
    return key.rsplit("-", 2)[0]


def database_folder() -> str:
    return os.path.realpath("/var/lib/rpm")


def database_version() -> list[tuple[str, int, int, int]]:
    """Return a value that changes whenever rpm's database does, without running rpm.

    SQLite's shared index and an empty log are left out, because every query rewrites them.
    """
    found = []
    for path in sorted(glob.glob(f"{database_folder()}/*")):
        with contextlib.suppress(FileNotFoundError):  # a query that ends may remove the log
            info = os.stat(path)
            if info.st_size and not path.endswith("-shm"):
                found.append((path, info.st_ino, info.st_size, info.st_mtime_ns))
    return found


def files_of(keys: Iterable[str]) -> dict[str, Shipped]:
    """List these packages' files by their real paths, since a package may say /lib or /sbin."""
    real = functools.lru_cache(maxsize=None)(os.path.realpath)
    found = {}
    for key in keys:
        for path, shipped in parse_files(_query(FILES_FORMAT, "--", key)):
            folder, name = os.path.split(path)
            found[os.path.join(real(folder), name)] = shipped
    return found


def as_shipped(path: str) -> list[Shipped]:
    """Return this file as each of the packages that own it has it."""
    listed = parse_files(_query(FILES_FORMAT, "--file", "--", path))
    return [shipped for own, shipped in listed if own == path]


def owners(paths: Sequence[str]) -> set[str]:
    """Find the packages that own any of these paths."""
    return set(parse_keys(_query_owners(paths)))


def unowned(paths: Sequence[str]) -> list[str]:
    """Select the paths that exist, and that no package owns."""
    return parse_unowned(_query_owners(paths))


def other_versions(names: Mapping[str, str], present: Mapping[str, str]) -> dict[str, str]:
    """Map each key of `names` that is not `present` to the version of its package that is, if any.

    Both arguments hold names by key. One kernel does not count as another version of the next.
    """
    alike = {key: name for key, name in present.items() if name in names.values()}
    missing = names.keys() - present.keys()
    apart = _providers(_SIDE_BY_SIDE) if alike and missing else set()
    return {
        key: other
        for key in missing
        for other, name in alike.items()
        if name == names[key] and name not in _SIDE_BY_SIDE and other not in apart
        if _arch(key) == _arch(other) or "noarch" in (_arch(key), _arch(other))
    }


def broken_by_removing(keys: Collection[str]) -> list[Dependency]:
    """List what other packages would lack if these were removed."""
    return parse_dependencies(commands.run(["rpm", "--erase", "--test", *keys]).stderr)


def in_use(keys: Collection[str]) -> dict[str, list[str]]:
    """Find those of these packages that others require, each with the ones that require it."""
    left, found = set(keys), dict[str, list[str]]()
    while left:
        for dependency in broken_by_removing(left):
            for key in left & _providers([dependency.capability]):
                found[key] = sorted({*found.get(key, ()), dependency.needed_by})
        if left.isdisjoint(found):
            break
        left -= found.keys()
    return found


def parse_keys(said: str) -> list[str]:
    """Parse the output of a query with `KEY_FORMAT`, in which rpm's remarks may stand too."""
    return re.findall(r"^key (\S+)$", said, re.MULTILINE)


def parse_unowned(said: str) -> list[str]:
    """Find the paths of which `rpm --query --file` says that no package owns them."""
    return re.findall(r"^file (.*) is not owned by any package$", said, re.MULTILINE)


def parse_files(said: str) -> list[tuple[str, Shipped]]:
    """Parse the output of a query with `FILES_FORMAT` into paths and their files."""
    rows = re.findall(r"^(\d+)\t(\d+)\t(.*)\t(/.*)$", said, re.MULTILINE)
    return [
        (path, Shipped(int(mode), content, bool(int(flags) & _IS_CONFIG)))
        for flags, mode, content, path in rows
    ]


def parse_dependencies(refusal: str) -> list[Dependency]:
    """Parse the reasons for which `rpm --erase` refuses."""
    return [Dependency(*found) for found in _NEEDED.findall(refusal)]


def _query(query_format: str, *words: str) -> str:
    return commands.run(["rpm", "--query", "--qf", query_format, *words]).stdout


def _query_owners(paths: Sequence[str]) -> str:
    starts = range(0, len(paths), _PATHS_IN_ONE_CALL)
    parts = (paths[start : start + _PATHS_IN_ONE_CALL] for start in starts)
    return "".join(_query(KEY_FORMAT, "--file", "--", *part) for part in parts)


def _providers(capabilities: Sequence[str]) -> set[str]:
    return set(parse_keys(_query(KEY_FORMAT, "--whatprovides", "--", *capabilities)))


def _arch(key: str) -> str:
    return key.rpartition(".")[2]
