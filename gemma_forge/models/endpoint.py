"""Talk to a model server over HTTP, and explain its failures."""

import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import openai
import tenacity
from pydantic import SecretStr, ValidationError

from gemma_forge import text
from gemma_forge.errors import ForgeError
from gemma_forge.models.chat_format import Json
from gemma_forge.models.completion import Completion

CONNECT_SECONDS = 5
PAGE_SECONDS = 10
PROMPT_SECONDS = 300
SLOWEST_TOKENS_A_SECOND = 2
PAUSES = (1, 4, 10)  # seconds before each new try after a transient failure
LOADING_PAUSE = 1
LOADING_CURE = "Try again when it has loaded; its log says how far it is."
VLLM_FLAGS = "--enable-auto-tool-choice --tool-call-parser gemma4"
_OVERFLOW = re.compile(
    r"exceed_context_size|context.(length|size|window)|maximum model length|MAX_KV_SIZE"
    r"|prompt is too long",
    re.IGNORECASE,
)
_UNPARSED = re.compile(
    r"failed to parse (input|tool call)|does not match the expected", re.IGNORECASE
)
_CURES = {
    "--enable-auto-tool-choice": f"Start vLLM with {VLLM_FLAGS}.",
    "--jinja": "Start llama-server with --jinja.",
    "HTTP 401": "Set FORGE_LLM_API_KEY to the server's key.",
    "HTTP 403": "Set FORGE_LLM_API_KEY to the server's key.",
}


class ModelServerError(ForgeError):
    """The server is gone, or did not answer with a completion."""


class ContextOverflowError(ModelServerError):
    """The request is too long for the model's context. Only a shorter one can work."""


class LoadingError(ModelServerError):
    """The server is up, but has not yet loaded its model."""


class TransientError(ModelServerError):
    """The server cannot be reached or is overloaded, so the same request may work later."""


class CrashedError(ModelServerError):
    """The server has failed during the request, and serves nothing until it is restarted."""


class RefusedRequestError(ModelServerError):
    """The server does not accept something in the request."""


class UnparsedReplyError(ModelServerError):
    """The server's parser may have thrown the answer away. Servers word that in many ways."""


_BY_STATUS = {
    "HTTP 400": RefusedRequestError,
    "HTTP 403": RefusedRequestError,
    "HTTP 422": RefusedRequestError,
    "HTTP 500": UnparsedReplyError,
    **{f"HTTP {status}": TransientError for status in (408, 429, 502, 503, 504)},
}


def retry_with_pauses(condition: tenacity.retry_base, *, patient: bool) -> tenacity.AsyncRetrying:
    """Try again after each of the `PAUSES` while the condition holds, or never if not `patient`.

    The last try's result is returned, or its exception raised, as it is.
    """
    return tenacity.AsyncRetrying(
        retry=condition,
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, PAUSES)),
        stop=tenacity.stop_after_attempt(len(PAUSES) + 1 if patient else 1),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )


def retry_while_loading(
    seconds: float, on_first_wait: Callable[[], None] | None = None
) -> tenacity.AsyncRetrying:
    """Try again for as long as the server says that it is loading its model, up to `seconds`."""

    def after_failure(state: tenacity.RetryCallState) -> None:
        if on_first_wait and state.attempt_number == 1:
            on_first_wait()

    is_loading = tenacity.retry_if_exception_type(LoadingError)
    return _retry_for(seconds, is_loading).copy(after=after_failure)


def retry_until_restarted(
    seconds: float, say: Callable[[str], None] | None
) -> tenacity.AsyncRetrying:
    """Try again while the server is down, up to `seconds`. vLLM is down too while it loads.

    A request that has crashed the server twice is its cause, and is not sent again.
    """
    crashes = itertools.count(1)

    def may_come_back(error: BaseException) -> bool:
        if isinstance(error, CrashedError):
            return next(crashes) < 2
        return isinstance(error, TransientError)

    def announce_wait(state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        if say and state.attempt_number == 1 and isinstance(error, ForgeError):
            say(f"{error.cause} Waiting up to {seconds / 60:.0f} minutes for it to come back.")

    is_down = tenacity.retry_if_exception(may_come_back)
    return _retry_for(seconds, is_down).copy(before_sleep=announce_wait)


def _retry_for(seconds: float, condition: tenacity.retry_base) -> tenacity.AsyncRetrying:
    """Try again while the condition holds, up to `seconds`, and then raise the last error."""
    return tenacity.AsyncRetrying(
        retry=condition,
        wait=tenacity.wait_fixed(LOADING_PAUSE),
        stop=tenacity.stop_after_delay(seconds),
        reraise=True,
    )


@dataclass(frozen=True)
class Endpoint:
    """The address and key of an OpenAI-compatible server."""

    base_url: str
    api_key: SecretStr | None = None

    async def complete(
        self, body: Json, load_seconds: float = 0, *, patient: bool = True
    ) -> Completion:
        """Send a chat request, and return its answer or raise a ModelServerError.

        A model that is loading is waited for, up to `load_seconds`. If `patient`, a transient
        failure is tried again.
        """
        is_transient = tenacity.retry_if_exception_type(TransientError)
        with_pauses = retry_with_pauses(is_transient, patient=patient).wraps(self._complete_once)
        return await retry_while_loading(load_seconds)(with_pauses, body)

    async def _complete_once(self, body: Json) -> Completion:
        seconds = PROMPT_SECONDS + body["max_tokens"] / SLOWEST_TOKENS_A_SECOND
        async with self._client(seconds) as client:
            try:
                answer = await client.chat.completions.with_raw_response.create(
                    model=body["model"], messages=body["messages"], extra_body=body
                )
            except openai.APIError as error:
                failure = self.failure(error)
                if isinstance(failure, UnparsedReplyError) and await self._is_down():
                    cause = f"{failure.cause} Since then it is down."
                    failure = CrashedError(cause, "Read its log, and start it again.")
                raise failure from None
        try:
            return Completion.model_validate_json(answer.text)
        except ValidationError:
            raise self.bad_answer(answer.text) from None

    async def _is_down(self) -> bool:
        """Tell whether the server is gone or says that it is unhealthy.

        This tells a crash from a reply that its parser refused: both have the status 500.
        """
        async with self._client(PAGE_SECONDS) as client:
            try:
                await client.get(self._url_of("/health"), cast_to=str)
            except openai.APIError as error:
                return isinstance(error, openai.APIConnectionError | openai.InternalServerError)
        return False

    async def models(self) -> list[Json]:
        """Return the models that the server lists."""
        async with self._client(PAGE_SECONDS) as client:
            try:
                answer = (await client.models.with_raw_response.list()).text
            except openai.APIError as error:
                raise self.failure(error) from None
        try:
            return [model | {"id": str(model["id"])} for model in json.loads(answer)["data"]]
        except (ValueError, KeyError, TypeError):
            raise self.bad_answer(answer) from None

    async def page(self, path: str, body: Json | None = None) -> Json:
        """Fetch JSON from a path below the server's root, by POST if there is a body.

        The result is empty if the server has no such page, or does not answer.
        """
        url = self._url_of(path)
        async with self._client(PAGE_SECONDS) as client:
            try:
                asking = (
                    client.post(url, cast_to=str, body=body)
                    if body
                    else client.get(url, cast_to=str)
                )
                found: Any = json.loads(await asking)
            except (openai.APIError, ValueError):
                return {}
        return found if isinstance(found, dict) else {}

    def _url_of(self, path: str) -> str:
        return self.base_url.rstrip("/").removesuffix("/v1") + path

    def _client(self, seconds: float) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            base_url=self.base_url,
            api_key=self.api_key.get_secret_value() if self.api_key else "none",
            max_retries=0,
            timeout=openai.Timeout(seconds, connect=CONNECT_SECONDS),
            # HTTP_PROXY or a redirect would carry prompts to a machine that nobody named.
            http_client=openai.DefaultAsyncHttpxClient(trust_env=False, follow_redirects=False),
        )

    def failure(self, error: openai.APIError) -> ModelServerError:
        """Turn an error of OpenAI's SDK into one with a cause and a cure."""
        if isinstance(error, openai.APIStatusError):
            return self.bad_answer(f"HTTP {error.status_code} {error.response.text}")
        # A request that timed out would only time out again, after another long wait.
        failure = ModelServerError if isinstance(error, openai.APITimeoutError) else TransientError
        return failure(
            f"The model server at {self.base_url} does not answer: {error.message}",
            "Start it, wait until vLLM has loaded, or correct FORGE_LLM_BASE_URL. --no-model "
            "works without one.",
        )

    def bad_answer(self, answer: str) -> ModelServerError:
        """Return the error for an answer that is no completion, quoted without secrets."""
        key = self.api_key.get_secret_value() if self.api_key else None
        said = text.shorten(text.redact(" ".join(answer.split()), [key]), 200)
        cause = f"The model server at {self.base_url} answered: {text.neutralise(said)}"
        if _UNPARSED.search(answer):
            return UnparsedReplyError(cause, "Run `gemma-forge probe`.")
        if _OVERFLOW.search(answer):
            return ContextOverflowError(cause, "Serve the model with a context of 8,192 tokens.")
        if answer.startswith("HTTP 503") and "loading" in answer.lower():
            return LoadingError(cause, LOADING_CURE)
        general = "Check its log, FORGE_LLM_MODEL, and that the URL ends in /v1."
        failure = _BY_STATUS.get(answer[: len("HTTP 500")], ModelServerError)
        return failure(cause, next((c for w, c in _CURES.items() if w in answer), general))
