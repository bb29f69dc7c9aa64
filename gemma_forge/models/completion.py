"""What a server's answer must look like. The SDK validates nothing, so this does."""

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
    model: str | None = None
    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None
    error: None = None  # a gateway may send one beside half an answer

    @classmethod
    def empty(cls) -> "Completion":
        """Stands for a reply that the server's parser threw away."""
        return cls(choices=[Choice(message=Message())])

    def is_cut_off(self, max_tokens: int) -> bool:
        """Some vLLM releases say "tool_calls" for such a reply, so the count is checked too."""
        written = self.usage.completion_tokens if self.usage else 0
        return self.choices[0].finish_reason in _UNFINISHED or written >= max_tokens
