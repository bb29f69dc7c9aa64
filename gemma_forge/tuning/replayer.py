"""Put a recorded conversation to a role's model, under the instructions that are being tried."""

import contextlib
import time
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from gemma_forge import text
from gemma_forge.harness import role_models
from gemma_forge.harness.context import fitting_instructions
from gemma_forge.harness.role_instructions import InstructionSet
from gemma_forge.harness.role_models import RoleModel, Say
from gemma_forge.models import asking
from gemma_forge.models.asking import Question
from gemma_forge.models.chat_format import Json
from gemma_forge.models.server import LOAD_SECONDS
from gemma_forge.reports.conversation import ConversationEntry, RecordedCall
from gemma_forge.settings import Role, Settings

TEMPERATURE = 0.7  # of every try but the first, which is made as in a run


@dataclass(frozen=True)
class Decision:
    """What a model replied in one situation, and what all its tries cost."""

    model: str
    instructions: str  # where they came from
    reasoning: str
    words: str
    calls: tuple[RecordedCall, ...]
    error: str | None
    prompt_tokens: int
    completion_tokens: int
    seconds: float

    @classmethod
    def recorded(
        cls, model: str, instructions: str, tries: Sequence[ConversationEntry]
    ) -> "Decision":
        """Build the decision from a turn's replies in the record."""
        last = tries[-1]
        return cls(
            model=model,
            instructions=instructions,
            reasoning=last.reasoning,
            words=last.text,
            calls=last.calls,
            error=last.error,
            prompt_tokens=sum(reply.prompt_tokens for reply in tries),
            completion_tokens=sum(reply.completion_tokens for reply in tries),
            seconds=sum(reply.seconds or 0 for reply in tries),
        )


@dataclass(frozen=True)
class CaseReplayer:
    """The roles' running models, and the sets of instructions to try on them."""

    models: dict[Role, RoleModel]
    sets: list[InstructionSet]

    async def decide(
        self,
        role: Role,
        instructions: InstructionSet,
        messages: Sequence[Json],
        tools: list[Json],
        attempt: int = 0,
    ) -> Decision:
        """Ask a role's model once. Attempt 0 is asked as in a run, and later ones sampled."""
        model, began = self.models[role], time.monotonic()
        system = {"role": "system", "content": text.neutralise(instructions[role].text)}
        sampling: Json = {"temperature": TEMPERATURE, "seed": attempt} if attempt else {}
        question = Question(
            messages=[system, *messages],
            tools=tools,
            max_tokens=model.llm.max_tokens,
            thinking=model.llm.thinking,
            sampling=sampling or {"temperature": 0},
        )
        tries = await asking.ask(model.server, question, LOAD_SECONDS)
        last, clean = tries[-1], text.without_credentials
        return Decision(
            model=model.server.model,
            instructions=instructions[role].source,
            reasoning=clean(last.reasoning),
            words=clean(last.words),
            calls=tuple(
                RecordedCall(c.name, text.each_string(c.arguments, clean)) for c in last.calls
            ),
            error=last.error,
            prompt_tokens=sum(reply.prompt_tokens for reply in tries),
            completion_tokens=sum(reply.completion_tokens for reply in tries),
            seconds=round(time.monotonic() - began, 1),
        )


@contextlib.asynccontextmanager
async def start(
    settings: Settings, roles: Collection[Role], folders: Sequence[Path | None], say: Say, warn: Say
) -> AsyncIterator[CaseReplayer]:
    """Start the roles' models, and load a set of instructions from each folder.

    None in place of a folder stands for the default instructions.
    """
    servers = await role_models.check_servers(settings, say, roles)
    sets = [await fitting_instructions(folder, settings, servers, warn) for folder in folders]
    async with role_models.serving(servers, settings, say, warn) as models:
        yield CaseReplayer(models, sets)
