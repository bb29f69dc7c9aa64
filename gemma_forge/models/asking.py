"""Ask a server until its reply can be used."""

import asyncio
from dataclasses import dataclass, field, replace

from gemma_forge import text
from gemma_forge.models import chat_format, endpoint, raw_text, reply
from gemma_forge.models.chat_format import Json
from gemma_forge.models.completion import Completion
from gemma_forge.models.endpoint import UnparsedReplyError
from gemma_forge.models.reply import Reply
from gemma_forge.models.server import Server

TRIES = 3


@dataclass(frozen=True)
class Question:
    """What a model is asked, in a form that does not depend on the kind of server."""

    messages: list[Json]
    tools: list[Json]
    max_tokens: int
    thinking: bool
    sampling: Json = field(default_factory=dict)

    def body(self, server: Server, failed: tuple[Reply, ...] = ()) -> Json:
        """Build the request for this server. After `failed` tries, it says what was wrong."""
        messages = self.messages
        if failed:
            # At temperature 0 the same request would get the same reply.
            told = f"Reply {len(failed)} was not used: {failed[-1].error}. Answer again."
            messages = chat_format.with_reminder(messages, told)
        # Thoughts that used up the reply once will do so again.
        thinking = self.thinking and not any(earlier.cut_off for earlier in failed)
        if not thinking and any(earlier.reasoning for earlier in failed):
            server = replace(server, needs_effort=True)
        body = server.request(messages, self.tools, self.max_tokens, thinking=thinking)
        return raw_text.with_request_fields(server, body | self.sampling)


async def ask(server: Server, question: Question, load_seconds: float) -> tuple[Reply, ...]:
    """Ask up to `TRIES` times, and return every reply. Only the last one can be usable."""
    replies: tuple[Reply, ...] = ()
    while not replies or (replies[-1].error and len(replies) < TRIES):
        replies += (await _try(server, question, replies, load_seconds),)
    return replies


async def _try(
    server: Server, question: Question, failed: tuple[Reply, ...], load_seconds: float
) -> Reply:
    try:
        body = question.body(server, failed)
        completion, raw = await raw_text.complete(server, body, load_seconds)
    except UnparsedReplyError:
        if len(failed) + 1 == TRIES:
            raise
        await asyncio.sleep(endpoint.PAUSES[len(failed)])  # it may be the server's own trouble
        completion, raw = Completion.empty(), None
    judged = reply.judge(completion, chat_format.schemas(question.tools), question.max_tokens, raw)
    if judged.reasoning and not judged.reasoning_tokens:
        counted = await server.count_text(judged.reasoning)
        estimate = min(text.count_tokens(judged.reasoning), judged.completion_tokens)
        return judged.model_copy(update={"reasoning_tokens": counted or estimate})
    return judged
