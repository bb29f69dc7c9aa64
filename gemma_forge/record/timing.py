"""Where a run stands, and how long its steps have taken. Only `replay` modifies it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from gemma_forge.record.enums import Activity
from gemma_forge.record.events import Event, Note


class Stage(Enum):
    """The parts of a run, in their order."""

    CONNECTING = auto()
    FIRST_SCAN = auto()
    SETTING_UP = auto()  # such as starting a model; like connecting, it is not the run's time
    REHEARSAL = auto()  # of all ready fixes, at the start
    WORK = auto()
    PREVIEW = auto()  # `rehearse --save-plan` runs the plan on the twin, for its diffs
    ENDING = auto()


@dataclass
class Timing:
    """One run's course since it began, or since it was last resumed."""

    earlier_changes: int = 0  # made before it was resumed
    stage: Stage = Stage.CONNECTING
    seconds: dict[Stage, float] = field(default_factory=lambda: defaultdict(float))
    step: Event | None = None  # the last event with which a step began or ended
    step_seconds: float = 0.0  # since then
    in_hand: Sequence[str] = ()  # the rules that were selected last
    has_booted_since_scan: bool = False
    deferrals: int = 0
    turns: int = 0  # of the models
    turn_seconds: float = 0.0  # of all those turns together

    @property
    def is_scanning(self) -> bool:
        """Tell whether the step is a scan of the whole profile, other than the first."""
        return isinstance(self.step, Note) and self.step.begins is Activity.FULL_SCANS
