"""Ask the model again about one turn of a recorded run."""

from dataclasses import dataclass
from pathlib import Path

from gemma_forge.harness.role_instructions import DEFAULT
from gemma_forge.harness.role_models import Say
from gemma_forge.record.events import InstructionsLoaded
from gemma_forge.record.reading import StoredRun
from gemma_forge.reports.conversation import Conversation
from gemma_forge.settings import Role, Settings
from gemma_forge.tuning import replayer
from gemma_forge.tuning.replayer import Decision


@dataclass(frozen=True)
class Replay:
    """The recorded decision of a turn, and the new one."""

    run_id: str
    turn: int
    role: Role
    situation: str  # the last thing that the model was told
    recorded: Decision | None  # None: the run ended before the reply
    replayed: Decision


async def replay(
    run: StoredRun, turn: int, settings: Settings, folder: Path | None, say: Say, warn: Say
) -> Replay:
    actor, body = run.request(turn)
    role, (_, *messages) = Role(actor), body["messages"]
    async with replayer.start(settings, [role], [folder], say, warn) as asked:
        replayed = await asked.decide(role, asked.sets[0], messages, body["tools"])
    recorded = _recorded(run, turn, role, body["model"])
    return Replay(run.id, turn, role, messages[-1]["content"], recorded, replayed)


def _recorded(run: StoredRun, turn: int, role: Role, model: str) -> Decision | None:
    events = run.events()
    entries = (entry for part in Conversation(events).iterations for entry in part.entries)
    if not (tries := [entry for entry in entries if entry.is_reply and entry.turn == turn]):
        return None
    earlier = (one.event for one in events if one.time <= tries[0].time)
    given = [event for event in earlier if isinstance(event, InstructionsLoaded)]
    source = given[-1].roles[role].source if given else DEFAULT
    return Decision.recorded(model, source, tries)
