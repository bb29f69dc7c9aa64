"""ADK's model interface over an OpenAI-compatible server such as vLLM."""

import asyncio
from collections.abc import AsyncGenerator

import openai
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from pydantic import Field, SecretStr, ValidationError

from gemma_forge.models import reply, server, wire

PAUSES = (1, 4, 10)  # seconds before each new try after a transient failure
SLOWEST_TOKENS_A_SECOND = 2
PROMPT_SECONDS = 300


class VllmLlm(BaseLlm):
    """`VllmLlm(model=..., base_url="http://host:8000/v1", max_tokens=...)`

    A reply that was cut off yields no call, and has `error_message` set. A server that is gone
    or answers with an error raises, since ADK's loop would otherwise go on without it.
    """

    base_url: str = Field(min_length=1)  # the SDK would take none to mean OpenAI's cloud
    max_tokens: int = Field(default=1024, gt=0)
    api_key: SecretStr | None = None

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        """Never streams: vLLM's streaming parser has misfiled answers."""
        config = llm_request.config
        max_tokens = config.max_output_tokens or self.max_tokens
        body: wire.Json = {
            "model": self.model,
            "messages": wire.messages(llm_request),
            "max_tokens": max_tokens,
            # Servers differ in their default, and thoughts count against max_tokens.
            "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
        }
        if config.temperature is not None:
            body["temperature"] = config.temperature
        if config.stop_sequences:
            body["stop"] = config.stop_sequences
        if tools := wire.tools(llm_request):
            body |= {"tools": tools, "tool_choice": "auto"}
        answer = await self._post(body, PROMPT_SECONDS + max_tokens / SLOWEST_TOKENS_A_SECOND)
        try:
            completion = reply.Completion.model_validate_json(answer)
        except ValidationError:
            raise server.bad_answer(self.base_url, self.api_key, answer) from None
        yield reply.to_response(completion, max_tokens)

    async def _post(self, body: wire.Json, seconds: float) -> str:
        pauses = list(PAUSES)
        async with server.client(self.base_url, self.api_key, seconds) as client:
            while True:
                try:
                    return str(
                        (await client.chat.completions.with_raw_response.create(**body)).text
                    )
                except openai.APIError as error:
                    if not (pauses and server.is_transient(error)):
                        raise server.failure(self.base_url, self.api_key, error) from None
                await asyncio.sleep(pauses.pop(0))
