"""Give each role its model: a server that the user named, or else an embedded one."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gemma_forge.errors import UsageError
from gemma_forge.models.embedded import build
from gemma_forge.models.embedded import server as embedded
from gemma_forge.models.endpoint import Endpoint
from gemma_forge.models.probing import faults
from gemma_forge.models.server import LOAD_SECONDS, Server, discover
from gemma_forge.models.vllm_llm import VllmLlm
from gemma_forge.settings import Guidance, ModelChoice, Role, Settings

CONTEXT_TOKENS = 8192  # no more of a context is used, since long prompts are slow
SMALLEST_CONTEXT = 2048
REPLY_TOKENS = 1024  # twice that with thinking
LARGE_BILLIONS = 25  # of parameters; a model of that size gets light guidance

Say = Callable[[str], None]
Servers = Mapping[Role, Server | None]  # None: embedded, and not started yet


def sizes(server: Server | None, *, thinking: bool) -> tuple[int, int]:
    """Return the tokens of context that are used, and how many of them are kept for the reply."""
    context = min((server and server.context) or CONTEXT_TOKENS, CONTEXT_TOKENS)
    return context, min(REPLY_TOKENS * (2 if thinking else 1), context // 4)


@dataclass(frozen=True)
class RoleModel:
    """A role's model, with its server and the room that it has for a request."""

    server: Server
    llm: VllmLlm
    prompt_tokens: int  # the room for a request

    @classmethod
    def on(cls, server: Server, *, thinking: bool) -> "RoleModel":
        """Set a model up on the server. Refuse a context that is too small for the agents."""
        context, reply = sizes(server, thinking=thinking)
        if context < SMALLEST_CONTEXT:
            raise UsageError(
                f"{server.model} has a context of {context:,} tokens, too small for the agents.",
                f"Serve it with {CONTEXT_TOKENS:,}. llama.cpp divides --ctx-size by --parallel.",
            )
        llm = VllmLlm(
            model=server.model,
            base_url=server.endpoint.base_url,
            api_key=server.endpoint.api_key,
            max_tokens=reply,
            thinking=thinking,
            load_seconds=LOAD_SECONDS,
        )
        return cls(server, llm, context - reply)

    @property
    def usual_guidance(self) -> Guidance:
        """Return the guidance for a model of the size that its name states, as in `-31B-`."""
        stated = re.findall(r"(?i)(?<![a-z\d.])(\d+(?:\.\d+)?)b(?![a-z\d])", self.server.model)
        is_large = any(float(size) >= LARGE_BILLIONS for size in stated)
        return Guidance.LIGHT if is_large else Guidance.FULL

    def outlasting_restarts(self, say: Say) -> "RoleModel":
        """Return this model, made to wait for its server if that goes away."""
        patient = self.llm.model_copy(update={"restart_seconds": LOAD_SECONDS, "say": say})
        return replace(self, llm=patient)

    def warnings(self) -> list[str]:
        """Return what the user should know about the model's chat template."""
        template, name = self.server.template, self.server.model
        found = [
            f"The template of {name}: {f.problem} {f.cure}" for f in faults.of_template(template)
        ]
        if template and self.llm.thinking and not template.thinking_switch:
            found.append(f"Thinking is on, but the template of {name} has no switch for it.")
        return found


async def check_server(choice: ModelChoice, say: Say) -> Server | None:
    """Check that a named server answers, or that a named file is a model. This is quick.

    Return the server, or None if an embedded one is to be started later.
    """
    if not choice.base_url:
        embedded.installed(choice.model)
        return None
    server = await discover(Endpoint(choice.base_url, choice.api_key), choice.model, say)
    return RoleModel.on(server, thinking=choice.thinking).server


async def check_servers(settings: Settings, say: Say, roles: Iterable[Role] = Role) -> Servers:
    """Check the server of each role. One that roles share is asked once."""
    choices = {role: settings.model_for(role) for role in roles}
    found = {choice: await check_server(choice, say) for choice in dict.fromkeys(choices.values())}
    return {role: found[choice] for role, choice in choices.items()}


@contextlib.asynccontextmanager
async def serving(
    servers: Servers, settings: Settings, say: Say, warn: Say
) -> AsyncIterator[dict[Role, RoleModel]]:
    """Yield each role's model. Embedded servers are started for it, and stopped afterwards."""
    async with contextlib.AsyncExitStack() as stack:
        started: dict[str | None, Server] = {}
        models = {}
        for role, server in servers.items():
            choice = settings.model_for(role)
            if not server and choice.model not in started:
                log = settings.state_dir / f"llama-server{f'-{role}' if started else ''}.log"
                starting = start_embedded(embedded.install(choice.model, say), log, warn)
                started[choice.model] = await stack.enter_async_context(starting)
            models[role] = RoleModel.on(server or started[choice.model], thinking=choice.thinking)
            if server:  # nothing restarts an embedded one
                models[role] = models[role].outlasting_restarts(warn)
        for warning in dict.fromkeys(w for model in models.values() for w in model.warnings()):
            warn(warning)
        yield models


@contextlib.asynccontextmanager
async def start_embedded(
    installed: embedded.Installation, log: Path, warn: Say
) -> AsyncIterator[Server]:
    """Start llama-server, and warn if its build will be slow on this machine."""
    log.parent.mkdir(0o700, parents=True, exist_ok=True)
    async with embedded.serve(installed, CONTEXT_TOKENS, log) as endpoint:
        if embedded.lacks_vector_instructions(log):
            warn(
                "the llama-server on PATH does not use AVX and will be about ten "
                "times slower. Take it off PATH, and one is compiled for this CPU."
            )
        if build.ignores_the_gpu(installed.program):
            warn(
                "this machine has a GPU, and llama-server was built without it. Put a "
                "CUDA build on PATH, or nvcc so that one can be compiled."
            )
        yield await discover(endpoint, None)
