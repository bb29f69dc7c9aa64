"""ADK's model interface over vLLM and other OpenAI-compatible servers."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import replace

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from pydantic import Field, SecretStr

from gemma_forge.errors import UsageError
from gemma_forge.models import asking, chat_format, reply
from gemma_forge.models.asking import Question
from gemma_forge.models.endpoint import (
    Endpoint,
    LoadingError,
    ModelServerError,
    retry_until_restarted,
)
from gemma_forge.models.server import Server, discover


class VllmLlm(BaseLlm):
    """An ADK model: `VllmLlm(model=..., base_url="http://host:8000/v1", max_tokens=...)`.

    It yields only whole calls that fit their tool. Any other reply is asked for again, and if the
    last try fails too, the response has an `error_message`. If the server is gone or answers with
    an error, it raises, since ADK's loop would otherwise go on without a model.
    """

    model: str = ""  # if empty, the server is asked for it
    base_url: str = Field(min_length=1)  # the SDK would take none to mean OpenAI's cloud
    max_tokens: int = Field(default=1024, gt=0)
    api_key: SecretStr | None = None
    thinking: bool = False
    load_seconds: float = Field(default=50, ge=0)  # how long to wait for the model to load
    restart_seconds: float = Field(default=0, ge=0)  # and for a server that has gone to come back
    say: Callable[[str], None] | None = Field(default=None, exclude=True)  # tells of that wait

    _discovered: Server | None = None
    _needs_effort: bool = False  # the model has thought although it was told not to

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        """Yield one whole response. It never streams: vLLM's streaming parser misfiles answers."""
        yield await retry_until_restarted(self.restart_seconds, self.say)(self._ask, llm_request)

    async def _ask(self, request: LlmRequest) -> LlmResponse:
        server = await self._server()
        if self._needs_effort:
            server = replace(server, needs_effort=True)
        replies = await asking.ask(server, question(self, request), self.load_seconds)
        if not self.thinking and replies[0].error and replies[0].reasoning:
            self._needs_effort = True
        return reply.to_response(replies, server.model)

    async def _server(self) -> Server:
        """Find out what the server is, and remember it.

        A gateway may offer only completions. So if the server does not say, and the model is named,
        it is taken for a generic server. That is not remembered, because it may only have been down
        for a moment.
        """
        if self._discovered is None:
            endpoint = Endpoint(self.base_url, self.api_key)
            try:
                self._discovered = await discover(
                    endpoint, self.model or None, load_seconds=self.load_seconds
                )
            except (ModelServerError, UsageError) as error:
                if not self.model or isinstance(error, LoadingError):
                    raise
                return Server(endpoint, self.model)
        return self._discovered


def question(llm: VllmLlm, request: LlmRequest) -> Question:
    """Turn ADK's request into the question that this model puts to its server."""
    config = request.config
    sampling = {
        "temperature": config.temperature,
        "top_p": config.top_p,
        "top_k": config.top_k and int(config.top_k),
        "seed": config.seed,
        "stop": config.stop_sequences or None,
    }
    return Question(
        chat_format.messages(request),
        chat_format.tools(request),
        config.max_output_tokens or llm.max_tokens,
        llm.thinking,
        {name: value for name, value in sampling.items() if value is not None},
    )
