"""What a rule's check still wants of a host, in plain words."""

from dataclasses import dataclass
from enum import Enum, auto


class Subject(Enum):
    MISSING_LINE = auto()
    WRONG_LINE = auto()
    FORBIDDEN_LINE = auto()
    MODE = auto()
    OWNER = auto()  # or group
    PACKAGE = auto()
    UNIT = auto()
    KERNEL = auto()  # a value of the running kernel
    MOUNT = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Offender:
    """Something on the host that makes a check fail."""

    text: str  # a file's line, or else a description of the package, unit, mount or file
    path: str = ""  # the file, if `text` is one of its lines

    def __str__(self) -> str:
        return f"{self.path}: {self.text}" if self.path else self.text


@dataclass(frozen=True)
class Condition:
    subject: Subject
    need: str
    path: str = ""  # the file to edit, where one is known
    line: str = ""  # one that the check would accept there, or else the words that it forbids
    offenders: tuple[Offender, ...] = ()  # what the host has instead
    effort: float = 1  # how far-fetched it is as a fix
    is_live: bool = False  # it is read from the running kernel, and from no file on disk


Way = tuple[Condition, ...]  # all of them must hold


@dataclass(frozen=True)
class Unmet:
    """The ways in which the rule could pass, nearest first. There is none if it passes."""

    ways: tuple[Way, ...] = ()

    @property
    def nearest(self) -> Way:
        return self.ways[0] if self.ways else ()

    @property
    def size(self) -> int:
        """It falls with every step towards a pass."""
        return sum(1 + len(condition.offenders) for condition in self.nearest)

    @property
    def is_live_only(self) -> bool:
        return bool(self.nearest) and all(condition.is_live for condition in self.nearest)
