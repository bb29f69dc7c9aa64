"""Give each role its model: a server that the user named, or else the embedded one."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace

from google.genai import types

from gemma_forge.harness.context import CONTEXT_TOKENS, REPLY_TOKENS
from gemma_forge.models.embedded import server as embedded
from gemma_forge.models.server import find_model, find_stops
from gemma_forge.models.vllm_llm import VllmLlm
from gemma_forge.record.store import Record
from gemma_forge.settings import ModelChoice, Role, Settings


@dataclass(frozen=True)
class RoleModel:
    llm: VllmLlm
    config: types.GenerateContentConfig


async def check_servers(settings: Settings) -> dict[Role, ModelChoice]:
    """Before anything slow: each named server must answer. Returns the choices with model ids."""
    choices = {}
    for role in Role:
        choice = choices[role] = settings.model_for(role)
        if choice.base_url:
            model = await find_model(choice.base_url, choice.api_key, choice.model)
            choices[role] = replace(choice, model=model)
    return choices


@contextlib.asynccontextmanager
async def serving(
    choices: Mapping[Role, ModelChoice], settings: Settings, record: Record
) -> AsyncIterator[dict[Role, RoleModel]]:
    async with contextlib.AsyncExitStack() as stack:
        if unserved := [role for role, choice in choices.items() if not choice.base_url]:
            if named := next(filter(None, (choices[role].model for role in unserved)), None):
                record.note(f"Warning: {named} has no server URL, so the embedded model is used.")
            log = settings.state_dir / "llama-server.log"
            server = embedded.serve(embedded.install(record.note), CONTEXT_TOKENS, log)
            choices = {
                **choices,
                **dict.fromkeys(unserved, await stack.enter_async_context(server)),
            }
            if embedded.lacks_vector_instructions(log):
                record.note(
                    "Warning: the llama-server on PATH does not use AVX and will be about ten "
                    "times slower. Take it off PATH, and one is compiled for this CPU."
                )
        yield {role: await _connect(choice) for role, choice in choices.items()}


async def _connect(choice: ModelChoice) -> RoleModel:
    url, key = str(choice.base_url), choice.api_key
    llm = VllmLlm(model=str(choice.model), base_url=url, api_key=key, max_tokens=REPLY_TOKENS)
    stops = await find_stops(url, key)
    return RoleModel(llm, types.GenerateContentConfig(temperature=0, stop_sequences=stops))
