"""ADK's model interface over vLLM and other OpenAI-compatible servers."""

from collections.abc import AsyncGenerator
from dataclasses import replace

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from pydantic import Field, SecretStr

from gemma_forge.models import asking, reply, wire
from gemma_forge.models.asking import Question
from gemma_forge.models.endpoint import Endpoint
from gemma_forge.models.server import Server, discover_or_assume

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
        replies = await asking.ask(self._server, question(self, llm_request), self._load_seconds)
        if not self.thinking and replies[0].error and replies[0].reasoning:
            self._server = replace(self._server, needs_effort=True)
        yield reply.to_response(replies, self._server.model)


def question(llm: VllmLlm, request: LlmRequest) -> Question:
    config = request.config
    sampling = {
        "temperature": config.temperature,
        "top_p": config.top_p,
        "top_k": config.top_k and int(config.top_k),
        "seed": config.seed,
        "stop": config.stop_sequences or None,
    }
    return Question(
        wire.messages(request),
        wire.tools(request),
        config.max_output_tokens or llm.max_tokens,
        llm.thinking,
        {name: value for name, value in sampling.items() if value is not None},
    )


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
