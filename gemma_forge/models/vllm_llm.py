"""ADK's model interface over vLLM, llama.cpp's server or an MLX server."""

from collections.abc import AsyncGenerator

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from pydantic import Field, SecretStr

from gemma_forge import text
from gemma_forge.models import reply, wire
from gemma_forge.models.completion import Completion
from gemma_forge.models.endpoint import Endpoint, UnparsedReplyError
from gemma_forge.models.reply import Reply
from gemma_forge.models.server import Server, discover_or_assume

TRIES = 3
LOAD_SECONDS = 25


class VllmLlm(BaseLlm):
    """`VllmLlm(model=..., base_url="http://host:8000/v1", max_tokens=...)`

    It yields only whole calls that fit their tool. Any other reply is asked for again, and at last
    gives an `error_message`. A server that is gone or answers with an error raises, since ADK's
    loop would otherwise go on without it.
    """

    model: str = ""  # the server is asked
    base_url: str = Field(min_length=1)  # the SDK would take none to mean OpenAI's cloud
    max_tokens: int = Field(default=1024, gt=0)
    api_key: SecretStr | None = None
    thinking: bool = False

    _server: Server | None = None
    _load_seconds: float = LOAD_SECONDS

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        """Never streams: vLLM's streaming parser has misfiled answers."""
        if not self._server:
            endpoint = Endpoint(self.base_url, self.api_key)
            self._server = await discover_or_assume(endpoint, self.model, self._load_seconds)
        replies = [await self._ask(self._server, llm_request, [])]
        while replies[-1].error and len(replies) < TRIES:
            replies.append(await self._ask(self._server, llm_request, replies))
        yield reply.to_response(replies, self._server.model)

    async def _ask(self, server: Server, request: LlmRequest, failed: list[Reply]) -> Reply:
        config, messages, tools = request.config, wire.messages(request), wire.tools(request)
        max_tokens = config.max_output_tokens or self.max_tokens
        if failed:
            # At temperature 0 the same request would get the same reply.
            told = f"Reply {len(failed)} was not used: {failed[-1].error}. Answer again."
            messages = wire.with_reminder(messages, told)
        # Thoughts that used up the reply once will do so again.
        thinking = self.thinking and not any(earlier.cut_off for earlier in failed)
        body = server.request(messages, tools, max_tokens, thinking=thinking)
        if config.temperature is not None:
            body["temperature"] = config.temperature
        if config.stop_sequences:
            body["stop"] = config.stop_sequences
        try:
            completion = await server.endpoint.complete(body, self._load_seconds)
        except UnparsedReplyError:
            if len(failed) + 1 == TRIES:
                raise
            completion = Completion.empty()
        judged = reply.judge(completion, wire.schemas(tools), max_tokens)
        if judged.reasoning and not judged.reasoning_tokens:
            counted = await server.count_text(judged.reasoning)
            estimate = min(text.count_tokens(judged.reasoning), judged.completion_tokens)
            judged.reasoning_tokens = counted or estimate
        return judged


def for_server(server: Server, max_tokens: int, load_seconds: float, *, thinking: bool) -> VllmLlm:
    """For a server that has been asked already."""
    llm = VllmLlm(
        model=server.model,
        base_url=server.endpoint.base_url,
        api_key=server.endpoint.api_key,
        max_tokens=max_tokens,
        thinking=thinking,
    )
    llm._server, llm._load_seconds = server, load_seconds
    return llm
