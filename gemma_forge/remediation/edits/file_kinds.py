"""What is known of a kind of file, read from `file_kinds.toml`."""

import functools
import re
import tomllib
from fnmatch import fnmatchcase
from importlib import resources

from pydantic import BaseModel


class FileKind(BaseModel, frozen=True, extra="forbid"):
    paths: tuple[str, ...] = ()
    option: str = ""
    lists: str = ""
    inline: bool = False
    before: str = ""
    section: str = ""
    has_sections: bool = False
    line: str = ".*"
    check: str = ""
    mode: str = "644"
    is_sysctl: bool = False

    @property
    def may_have_sections(self) -> bool:
        return not self.paths or self.has_sections

    def is_a_list(self, name: str) -> bool:
        return bool(re.fullmatch(self.lists, name))


def kind_of(path: str) -> FileKind:
    fitting = (kind for kind in _kinds() if any(fnmatchcase(path, glob) for glob in kind.paths))
    return next(fitting, FileKind())


@functools.cache
def _kinds() -> list[FileKind]:
    written = tomllib.loads((resources.files(__package__) / "file_kinds.toml").read_text())
    return [FileKind(**kind) for kind in written["kind"]]
