"""The shape that a server's answer must have. OpenAI's SDK does not validate it, so we do."""

from typing import Any

from pydantic import BaseModel, Field

_UNFINISHED = ("length", "max_tokens", "abort", "error", "content_filter", "repetition")


class Function(BaseModel):
    name: str
    arguments: Any = None


class ToolCall(BaseModel):
    id: str | None = None
    function: Function


class Message(BaseModel):
    content: str | None = None
    reasoning: str | None = None  # vLLM's name
    reasoning_content: str | None = None  # llama.cpp's name
    tool_calls: list[ToolCall] | None = None


class Choice(BaseModel):
    message: Message
    finish_reason: str | None = None
    token_ids: list[int] | None = None  # from vLLM
    logprobs: Any = None  # its shape differs by server


class Details(BaseModel):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class Completion(BaseModel):
    """A server's answer to a chat request, with only the fields that we read."""

    model: str | None = None
    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None
    error: None = None  # a gateway may send one beside half an answer

    @classmethod
    def empty(cls) -> "Completion":
        """Return an answer with nothing in it, in place of one that the server threw away."""
        return cls(choices=[Choice(message=Message())])

    def is_cut_off(self, max_tokens: int) -> bool:
        """Tell whether the reply ended before the model had finished.

        Some vLLM releases give "tool_calls" as the reason even then, so the tokens are counted too.
        """
        written = self.usage.completion_tokens if self.usage else 0
        return self.choices[0].finish_reason in _UNFINISHED or written >= max_tokens
