"""The types that say, in plain words, what a host must change to pass a rule's check."""

from dataclasses import dataclass
from enum import Enum, auto


class Subject(Enum):
    """The kind of thing that a condition is about."""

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
    file: str = ""  # the path of the file whose mode or owner is wrong

    def __str__(self) -> str:
        return f"{self.path}: {self.text}" if self.path else self.text


@dataclass(frozen=True)
class Condition:
    """One thing that must become true of the host."""

    subject: Subject
    need: str  # the sentence for people and models
    path: str = ""  # the file to edit, where one is known
    line: str = ""  # one that the check would accept there, or else the words that it forbids
    offenders: tuple[Offender, ...] = ()  # what the host has instead
    effort: float = 1  # the higher, the less likely that this is the intended fix
    is_live: bool = False  # it is read from the running kernel, and from no file on disk


Way = tuple[Condition, ...]  # one way to pass a check: all of these conditions must hold


@dataclass(frozen=True)
class Unmet:
    """The ways in which the rule could pass, nearest first. There is none if it passes."""

    ways: tuple[Way, ...] = ()

    @property
    def nearest(self) -> Way:
        return self.ways[0] if self.ways else ()

    @property
    def size(self) -> int:
        """A count of what is left to do, which falls with every step towards a pass."""
        return sum(1 + len(condition.offenders) for condition in self.nearest)

    @property
    def is_live_only(self) -> bool:
        """Tell whether only the running kernel is wrong, and no file, so that a reboot may help."""
        return bool(self.nearest) and all(condition.is_live for condition in self.nearest)
