"""Reach a model server, and explain its failures."""

import json

import openai
from pydantic import SecretStr

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError

CONNECT_SECONDS = 5
ONE_LINE_CALLS = json.dumps('Call: {"name": ')[1:-1]  # as it stands in the reply to /props
TRANSIENT = (408, 429, 500, 502, 503, 504)


class ModelServerError(ForgeError):
    """The server is gone, or did not answer with a completion."""


def client(base_url: str, api_key: SecretStr | None, seconds: float) -> openai.AsyncOpenAI:
    return openai.AsyncOpenAI(
        base_url=base_url,
        api_key=api_key.get_secret_value() if api_key else "none",
        max_retries=0,
        timeout=openai.Timeout(seconds, connect=CONNECT_SECONDS),
        # HTTP_PROXY would otherwise carry prompts away, even those for 127.0.0.1.
        http_client=openai.DefaultAsyncHttpxClient(trust_env=False),
    )


async def find_model(base_url: str, api_key: SecretStr | None, wanted: str | None) -> str:
    """Checks that the server is up, and returns the id to send."""
    async with client(base_url, api_key, 2 * CONNECT_SECONDS) as api:
        try:
            answer = (await api.models.with_raw_response.list()).text
        except openai.APIError as error:
            raise failure(base_url, api_key, error) from None
    try:
        served = [str(model["id"]) for model in json.loads(answer)["data"]]
    except (ValueError, KeyError, TypeError):
        raise bad_answer(base_url, api_key, answer) from None
    if wanted or len(served) == 1:
        return wanted or served[0]
    raise UsageError(
        f"The model server at {base_url} lists {len(served)} models: {text.some(served, 8)}",
        "Name the one to use in FORGE_LLM_MODEL.",
    )


async def find_stops(base_url: str, api_key: SecretStr | None) -> list[str]:
    """Under `infra/llama/smollm3.jinja` a call is one line, which the model repeats for ever.

    Only llama.cpp shows its template. No other template may get this stop: it would cut scripts.
    """
    async with client(base_url.rstrip("/").removesuffix("/v1"), api_key, CONNECT_SECONDS) as api:
        try:
            properties = await api.get("/props", cast_to=str)
        except openai.APIError:
            return []
    return ["\n"] if ONE_LINE_CALLS in properties else []


def is_transient(error: openai.APIError) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code in TRANSIENT
    return not isinstance(error, openai.APITimeoutError)


def failure(base_url: str, api_key: SecretStr | None, error: openai.APIError) -> ModelServerError:
    if isinstance(error, openai.APIStatusError):
        return bad_answer(base_url, api_key, f"HTTP {error.status_code} {error.response.text}")
    return ModelServerError(
        f"The model server at {base_url} does not answer: {error.message}",
        "Start it or correct FORGE_LLM_BASE_URL. --no-model works without one.",
    )


def bad_answer(base_url: str, api_key: SecretStr | None, answer: str) -> ModelServerError:
    said = text.redact(" ".join(answer.split()), [api_key.get_secret_value() if api_key else None])
    return ModelServerError(
        f"The model server at {base_url} answered: {text.shorten(said, 200)}",
        "Check its log, FORGE_LLM_MODEL, FORGE_LLM_API_KEY, and that the URL ends in /v1.",
    )
