"""Get what the model wrote, before the server's parser has read it.

Parsers keep what they can read of a malformed call and drop the rest, and some take a draft in the
thoughts for a call. `tool_calls` shows no sign of either. The text comes with the same request:
from vLLM as token ids, and from other servers as the tokens that `logprobs` lists.
"""

import re
from dataclasses import dataclass
from typing import Any

import tenacity

from gemma_forge.models import endpoint, gemma4
from gemma_forge.models.chat_format import Json
from gemma_forge.models.completion import Completion
from gemma_forge.models.endpoint import ModelServerError, RefusedRequestError
from gemma_forge.models.server import Server, ServerKind

_UNLISTED_TOKENS = 3  # servers leave out those that end the turn; a call has more than this
_OPTIONAL_FIELDS = (("return_token_ids",), ("logprobs", "top_logprobs"))  # the rarer one first
_ABOUT_A_FIELD = re.compile(
    r"(?i)logprobs|return_token_ids|(unknown|unrecogni[sz]ed|unsupported|extra)\b.*"
    r"(parameter|argument|field|input)"
)
_TIME_LIMIT = "t_max_predict_ms"
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


@dataclass(frozen=True)
class RawText:
    """The text that the model wrote, control tokens included."""

    text: str
    is_exact: bool  # text from `logprobs` is not: each token was decoded by itself


def with_request_fields(server: Server, body: Json) -> Json:
    """Add to a request the fields that make this server show the raw text."""
    asked = body | _request_fields(server)
    if server.kind is ServerKind.LLAMA_CPP and asked.get("stop") == ["\n"]:
        # llama.cpp does not list the token that holds a stop word, here the call's last braces.
        # Its time limit also ends the reply at the first newline, and keeps that token.
        del asked["stop"]
        asked[_TIME_LIMIT] = 1
    return asked


async def complete(
    server: Server, body: Json, load_seconds: float = 0, *, patient: bool = True
) -> tuple[Completion, RawText | None]:
    """Send a body from `with_request_fields`. Return the answer, and its raw text if shown."""
    completion = await _send(server, body, load_seconds, patient)
    raw = await _from_token_ids(server, completion, patient) or _from_logprobs(server, completion)
    choice = completion.choices[0]
    is_vllm = server.can_detokenize or choice.token_ids  # other servers list models as it does
    if is_vllm and choice.message.tool_calls and not raw:
        raise ModelServerError(
            f"vLLM at {server.endpoint.base_url} did not show what the model wrote. Its parser "
            "alters malformed calls, so no call is run without that text.",
            "Let any proxy in front of it pass POST /detokenize, which is beside /v1, and the "
            "fields return_token_ids and token_ids. With no proxy, check the server's log.",
        )
    if raw and _TIME_LIMIT in body and "\n" in raw.text:
        choice.finish_reason = "stop"  # llama.cpp says "length" at its time limit
    if raw and raw.is_exact and (stops := body.get("stop")):  # the ids include the stop word
        raw = RawText(re.split("|".join(map(re.escape, stops)), raw.text)[0], is_exact=True)
    return completion, raw


async def _send(server: Server, body: Json, load_seconds: float, patient: bool) -> Completion:
    """Send the request. If the server refuses a field that asks for raw text, leave it out."""
    for fields in () if server.can_detokenize else _OPTIONAL_FIELDS:
        if not body.keys().isdisjoint(fields):
            try:
                return await server.endpoint.complete(body, load_seconds, patient=patient)
            except RefusedRequestError as error:
                if not _ABOUT_A_FIELD.search(error.cause):
                    raise
            body = {name: value for name, value in body.items() if name not in fields}
    return await server.endpoint.complete(body, load_seconds, patient=patient)


def _request_fields(server: Server) -> Json:
    if server.can_detokenize:
        return {"return_token_ids": True}
    match server.kind:
        case ServerKind.VLLM | ServerKind.OTHER:  # which may be a gateway to vLLM
            return {"return_token_ids": True, "logprobs": True}
        case (
            ServerKind.LLAMA_CPP
        ):  # without the last field, it sorts the vocabulary for every token
            return {"logprobs": True, "top_logprobs": 1, "post_sampling_probs": True}
        case (
            ServerKind.MLX_LM
        ):  # it spells only the likeliest token, so the model must choose that one
            return {"logprobs": True, "top_logprobs": 1, "temperature": 0}
        case _:
            return {"logprobs": True}


async def _from_token_ids(server: Server, completion: Completion, patient: bool) -> RawText | None:
    """Have the server decode the answer's token ids. Return None if it cannot."""
    if not (token_ids := completion.choices[0].token_ids):
        return None
    retrying = endpoint.retry_with_pauses(
        tenacity.retry_if_result(lambda text: text is None),
        patient=patient and server.can_detokenize,
    )
    text: str | None = await retrying(server.detokenize, token_ids)
    return None if text is None else RawText(text, is_exact=True)


def _from_logprobs(server: Server, completion: Completion) -> RawText | None:
    """Join the tokens that `logprobs` lists. Return None if the list may lack the calls."""
    logprobs: Any = completion.choices[0].logprobs
    try:
        tokens = [entry["token"] for entry in logprobs["content"]]
        text = "".join(tokens)
    except (KeyError, TypeError):
        return None
    if server.kind is ServerKind.MLX_LM:
        if "Ġ" in text:  # a space in another kind of vocabulary than Gemma's
            return None
        text = b"".join(map(_from_vocabulary, tokens)).decode(errors="replace")
    # llama.cpp lists one token for a character whose bytes took several.
    unlisted = _UNLISTED_TOKENS + len(text.encode()) - len(text)
    if completion.usage:
        is_whole = bool(text) and len(tokens) + unlisted >= completion.usage.completion_tokens
    else:
        calls = completion.choices[0].message.tool_calls or ()
        is_whole = bool(text) and all(call.function.name in text for call in calls)
    return RawText(text, is_exact=False) if is_whole or gemma4.OPEN in text else None


def _from_vocabulary(token: str) -> bytes:
    """Decode an entry of a SentencePiece vocabulary, such as Gemma's."""
    if byte := _BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.replace("▁", " ").encode()
