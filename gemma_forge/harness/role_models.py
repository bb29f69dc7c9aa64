"""Give each role its model: a server that the user named, or else the embedded one."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace

from gemma_forge.harness.context import CONTEXT_TOKENS, REPLY_TOKENS
from gemma_forge.models.embedded import server as embedded
from gemma_forge.models.server import find_model
from gemma_forge.models.vllm_llm import VllmLlm
from gemma_forge.record.store import Record
from gemma_forge.settings import ModelChoice, Role, Settings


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
) -> AsyncIterator[dict[Role, VllmLlm]]:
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
        yield {
            role: VllmLlm(
                model=str(choice.model),
                base_url=str(choice.base_url),
                api_key=choice.api_key,
                max_tokens=REPLY_TOKENS,
            )
            for role, choice in choices.items()
        }
