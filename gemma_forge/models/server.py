"""Learn from a server what it is, what it serves, and how to ask it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from gemma_forge.errors import UsageError
from gemma_forge.models import token_estimate
from gemma_forge.models.chat_format import Json
from gemma_forge.models.endpoint import (
    LOADING_CURE,
    Endpoint,
    LoadingError,
    retry_while_loading,
)
from gemma_forge.models.template import DEFAULT_SWITCH, Template
from gemma_forge.protocol.wording import some

LOAD_SECONDS = 600
_UNLOADED_CONTEXT = 4096  # the least with which Ollama and LM Studio load a model by themselves
_RECOMMENDED_SAMPLING: dict[str, Json] = {  # from the models' cards, by a part of their names
    "gemma": {"temperature": 1.0, "top_p": 0.95, "top_k": 64},
    "smollm3": {"temperature": 0.6, "top_p": 0.95},
}


class ServerKind(StrEnum):
    VLLM = "vLLM"
    LLAMA_CPP = "llama.cpp"
    MLX_VLM = "mlx-vlm"
    MLX_LM = "mlx-lm"
    OLLAMA = "Ollama"
    LM_STUDIO = "LM Studio"
    OTHER = "an OpenAI-compatible server"


@dataclass(frozen=True)
class Server:
    """A model on a server, with what we know of how to ask it."""

    endpoint: Endpoint
    model: str
    kind: ServerKind = ServerKind.OTHER
    context: int | None = None
    template: Template | None = None
    needs_effort: bool = False  # it ignores the thinking switch, and obeys `reasoning_effort`
    can_detokenize: bool = False  # it is vLLM, and no proxy hides /detokenize

    @property
    def is_gemma(self) -> bool:
        return bool(self.template and self.template.is_gemma4) or "gemma" in self.model.lower()

    @property
    def varied_sampling(self) -> Json:
        """Return the sampling that the model's maker recommends.

        For a model that we do not know it is empty, which leaves the choice to the server.
        """
        name = "gemma" if self.is_gemma else self.model.lower()
        return next((found for part, found in _RECOMMENDED_SAMPLING.items() if part in name), {})

    def request(
        self, messages: list[Json], tools: Sequence[Json], max_tokens: int, *, thinking: bool
    ) -> Json:
        """Build the body of a chat request for this server.

        Servers differ in whether they think by default, so the thinking switch is always sent.
        """
        switch = (self.template and self.template.thinking_switch) or DEFAULT_SWITCH
        body: Json = {
            "model": self.model,
            "messages": messages,
            "max_tokens": max_tokens,
            "chat_template_kwargs": {switch: thinking},
        }
        if self.kind is ServerKind.MLX_VLM:
            body[DEFAULT_SWITCH] = thinking  # mlx-vlm takes the switch at the top level
        if self.needs_effort:
            body["reasoning_effort"] = "medium" if thinking else "none"
        if tools:
            body |= {"tools": list(tools), "tool_choice": "auto"}
        if tools and not thinking and self.template and self.template.has_one_line_calls:
            body["stop"] = ["\n"]  # with any other template, this would cut scripts short
            # Without this, llama.cpp applies its grammar too late; see docs/internals/gotchas.md.
            body["tool_choice"] = "required"
        return body

    async def count_prompt(self, body: Json) -> int | None:
        """Count a prompt's tokens with the server's template and tokenizer, if it offers that."""
        keys = ("model", "messages", "tools", "chat_template_kwargs")
        prompt = {key: body[key] for key in keys if key in body}
        if self.kind is ServerKind.VLLM:
            return _positive((await self.endpoint.page("/tokenize", prompt)).get("count"))
        if self.kind is ServerKind.MLX_VLM:
            answer = await self.endpoint.page("/v1/responses/input_tokens", _as_input(body))
            return _positive(answer.get("input_tokens"))
        if self.kind is ServerKind.LLAMA_CPP:
            rendered = (await self.endpoint.page("/apply-template", prompt)).get("prompt")
            return await self.count_text(rendered) if rendered else None
        return None

    def estimate_prompt(self, body: Json) -> int:
        """Estimate a prompt's tokens, where `count_prompt` cannot count them."""
        estimate = token_estimate.for_gemma if self.is_gemma else token_estimate.for_any_model
        return estimate(body["messages"], body.get("tools", ()))

    async def count_text(self, words: str) -> int | None:
        """Count a text's tokens with the server's tokenizer, if it offers that."""
        # llama.cpp answers vLLM's form with 200 and no tokens.
        forms: dict[ServerKind, Json] = {
            ServerKind.VLLM: {"model": self.model, "prompt": words, "add_special_tokens": False},
            ServerKind.LLAMA_CPP: {"content": words},
        }
        if self.kind not in forms:
            return None
        return (
            len((await self.endpoint.page("/tokenize", forms[self.kind])).get("tokens", ())) or None
        )

    async def detokenize(self, token_ids: list[int]) -> str | None:
        """Ask vLLM for the text of these tokens, control tokens included."""
        answer = await self.endpoint.page("/detokenize", {"model": self.model, "tokens": token_ids})
        words = answer.get("prompt")
        return words if isinstance(words, str) else None

    def __str__(self) -> str:
        context = f"{self.context:,} tokens" if self.context else "not stated"
        return f"{self.model} on {self.kind}; context {context}"


def _as_input(body: Json) -> Json:
    """Convert a chat request to the format of the Responses API."""
    items: list[Json] = []
    for message in body["messages"]:
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": message["content"]}
            items.append({"type": "function_call_output", **result})
        elif message["content"]:
            items.append({"role": message["role"], "content": message["content"]})
        for call in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    tools = [{"type": "function", **tool["function"]} for tool in body.get("tools", ())]
    return {"model": body["model"], "input": items, "tools": tools}


def _positive(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


async def discover(
    endpoint: Endpoint,
    wanted: str | None,
    say: Callable[[str], None] | None = None,
    load_seconds: float = LOAD_SECONDS,
) -> Server:
    """Ask the server what it is and what it serves. Wait up to `load_seconds` for it to load.

    `wanted` is the model's name. It may be None if the server has only one model.
    """

    def announce_wait() -> None:
        if say:
            say(f"The server at {endpoint.base_url} is loading its model. Waiting.")

    return await retry_while_loading(load_seconds, announce_wait)(_discover, endpoint, wanted)


async def _discover(endpoint: Endpoint, wanted: str | None) -> Server:
    """Tell the kind of server by the pages that it has."""
    health = await endpoint.page("/health")
    if "loaded_model" in health:
        return _mlx_vlm(endpoint, wanted, health)
    listed = await endpoint.models()
    ids = [model["id"] for model in listed]
    if any("max_model_len" in model for model in listed):
        name = _choose(endpoint, wanted, ids, must_be_listed=True)
        context = _positive(listed[ids.index(name)].get("max_model_len"))
        template = await _template(endpoint, "/tokenizer_info")
        vllm = Server(endpoint, name, ServerKind.VLLM, context, template)
        return replace(vllm, can_detokenize=await vllm.detokenize([]) is not None)
    properties = await endpoint.page("/props")
    if "chat_template" in properties or any(m.get("owned_by") == "llamacpp" for m in listed):
        name = _choose(endpoint, wanted, ids)
        meta = listed[ids.index(name) if name in ids else 0].get("meta") if listed else None
        settings = properties.get("default_generation_settings") or {}
        context = _positive(settings.get("n_ctx")) or _positive((meta or {}).get("n_ctx"))
        return Server(
            endpoint, name, ServerKind.LLAMA_CPP, context, await _template(endpoint, "/props")
        )
    if health == {"status": "ok"} and not any("owned_by" in model for model in listed):
        # It lists its whole cache, and would load whichever of those we named.
        return Server(
            endpoint, _full_name(wanted, ids) if wanted else "default_model", ServerKind.MLX_LM
        )
    return await _on_a_desktop(endpoint, wanted, ids) or Server(
        endpoint, _choose(endpoint, wanted, ids)
    )


async def _on_a_desktop(
    endpoint: Endpoint, wanted: str | None, ids: Sequence[str]
) -> Server | None:
    """Recognise Ollama or LM Studio. They state a context only for a model that is loaded."""
    if "models" in (running := await endpoint.page("/api/ps")):
        kind = ServerKind.OLLAMA
        contexts = {m.get("model"): m.get("context_length") for m in running["models"] or ()}
    elif known := (await endpoint.page("/api/v0/models")).get("data"):
        kind = ServerKind.LM_STUDIO
        contexts = {m.get("id"): m.get("loaded_context_length") for m in known}
        ids = [m.get("id") for m in known if m.get("type") != "embeddings"]
    else:
        return None
    name = _choose(endpoint, wanted, ids)
    context = _positive(contexts.get(name) or contexts.get(f"{name}:latest"))
    return Server(endpoint, name, kind, context or _UNLOADED_CONTEXT, needs_effort=True)


def _mlx_vlm(endpoint: Endpoint, wanted: str | None, health: Json) -> Server:
    loaded = health["loaded_model"]
    if health.get("preload_failures") and not loaded:
        raise endpoint.bad_answer(f"It could not load its model: {health['preload_failures']}")
    idle = not loaded and health.get("preload_in_progress") is False
    if health.get("model_ready") is False and not idle:
        raise LoadingError(f"The server at {endpoint.base_url} is loading its model.", LOADING_CURE)
    name = _choose(endpoint, wanted, [str(loaded)] if loaded else [])
    return Server(
        endpoint, name, ServerKind.MLX_VLM, _positive(health.get("effective_context_limit"))
    )


async def _template(endpoint: Endpoint, path: str) -> Template | None:
    source = (await endpoint.page(path)).get("chat_template")
    return Template(source) if source and isinstance(source, str) else None


def _full_name(wanted: str, ids: Sequence[str]) -> str:
    """Expand a short name to the one listed id that ends in it.

    A server that loads models on demand would take the short name for another model.
    """
    alike = [i for i in ids if f"/{i}".lower().rstrip("/").endswith(f"/{wanted}".lower())]
    return alike[0] if len(alike) == 1 and wanted not in ids else wanted


def _choose(
    endpoint: Endpoint, wanted: str | None, ids: Sequence[str], *, must_be_listed: bool = False
) -> str:
    """Return the name of the model to use: the wanted one, or else the server's only one."""
    name = None
    if wanted:
        name = _full_name(wanted, ids)
    elif len(ids) == 1:
        name = ids[0]
    if name and (name in ids or not must_be_listed):
        return name
    instead = f", not {wanted}" if wanted else ""
    raise UsageError(
        f"The server at {endpoint.base_url} serves {some(ids, 8) or 'nothing'}{instead}.",
        "Name the one to use in FORGE_LLM_MODEL.",
    )
