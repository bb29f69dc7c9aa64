"""Work out from a probe's observations which layer is at fault, and what cures it."""

from collections.abc import Iterator

from gemma_forge.models.endpoint import (
    VLLM_FLAGS,
    CrashedError,
    ModelServerError,
    TransientError,
    UnparsedReplyError,
)
from gemma_forge.models.probing import faults
from gemma_forge.models.probing.faults import Layer, LayerFault
from gemma_forge.models.probing.probe import SCRIPT, Observations, Try
from gemma_forge.models.server import ServerKind

_BETTER_MODEL = "Use an instruction-tuned Gemma 4, in a larger quant if this is one."
_TOOL_PARSER = {
    ServerKind.VLLM: f"Start vLLM with {VLLM_FLAGS}.",
    ServerKind.LLAMA_CPP: "Start a current llama-server with --jinja.",
}
_REASONING_PARSER = {
    ServerKind.VLLM: "Start vLLM with --reasoning-parser gemma4.",
    ServerKind.LLAMA_CPP: "Start llama-server without --reasoning-format none.",
}
_ANY_PARSER = f"Update the server and turn its Gemma 4 parsers on (vLLM: {VLLM_FLAGS})."


def diagnose(seen: Observations) -> list[LayerFault]:
    """Return the faults that the observations show, the fatal ones first."""
    auto = seen.unforced(thinking=False)
    found = list(faults.of_template(seen.server.template))
    if error := _fatal_error(seen):
        return [LayerFault(Layer.SERVER, error.cause, error.cure, fatal=True), *found]
    found += [*_text_faults(seen), *_call_faults(seen, [seen.call, *auto.tries])]
    found += _thinking_faults(seen)
    return sorted(found, key=lambda fault: not fault.fatal)


def _fatal_error(seen: Observations) -> ModelServerError | None:
    """Return the error with which the server went down, or refused a request that agents need."""
    outages = (e for one in seen.tries if isinstance(e := one.error, CrashedError | TransientError))
    refusal = None if isinstance(seen.call.error, UnparsedReplyError) else seen.call.error
    return next(outages, None) or seen.plan.error or refusal


def _text_faults(seen: Observations) -> Iterator[LayerFault]:
    cut = [one.reply for one in (seen.plan, seen.structured) if one and one.reply and one.cut_off]
    if cut and cut[0].reasoning:
        problem = "A short answer was cut off, because thoughts used its tokens up."
        yield LayerFault(Layer.TEMPLATE, problem, "Make thinking off the server's default.")
    elif cut and cut[0].completion_tokens < 1000:
        problem = f"An answer was cut off after only {cut[0].completion_tokens} tokens."
        yield LayerFault(
            Layer.SERVER, problem, "Raise its limits on context and output.", fatal=True
        )
    elif cut:
        yield LayerFault(Layer.MODEL, "A short answer ran on to the limit.", _BETTER_MODEL)
    elif not seen.is_structured:
        problem = "The second turn did not come back as the JSON that was asked for."
        yield LayerFault(
            Layer.SERVER, problem, "Nothing: the agents use calls, not response_format."
        )


def _call_faults(seen: Observations, tries: list[Try]) -> Iterator[LayerFault]:
    parser_cure = _TOOL_PARSER.get(seen.server.kind, _ANY_PARSER)
    called = sum(one.called for one in tries)
    if any(one.recovered for one in tries):
        problem = "Calls are left in the text or the reasoning. They are recovered from there."
        yield LayerFault(Layer.PARSER, problem, parser_cure)
    elif not called and any("call:" in one.words for one in tries):
        problem = "The model calls tools, but the calls arrive as text without their markers."
        yield LayerFault(Layer.PARSER, problem, parser_cure, fatal=True)
    elif not called:
        why = next((f" ({one.failure})" for one in tries if one.failure), "")
        problem = f"No usable call came in {len(tries)} tries{why}."
        yield LayerFault(Layer.MODEL, problem, f"{parser_cure} {_BETTER_MODEL}", fatal=True)
    elif called < len(tries):
        problem = f"With thinking off, only {called} of {len(tries)} tries gave a call."
        yield LayerFault(Layer.MODEL, problem, f"The others are asked for again. {_BETTER_MODEL}")
    if seen.call.called and str(seen.script).strip() != SCRIPT:
        problem = f"A script did not arrive as it was dictated: {seen.script}"
        yield LayerFault(Layer.MODEL, problem, f"Trust its own scripts less. {_BETTER_MODEL}")
    if seen.answer and (error := seen.answer.error):
        yield LayerFault(Layer.TEMPLATE, error.cause, faults.lost_result().cure, fatal=True)
    elif seen.answer and not seen.used_result:
        yield faults.lost_result()


def _thinking_faults(seen: Observations) -> Iterator[LayerFault]:
    off, on = seen.unforced(thinking=False), seen.unforced(thinking=True)
    if any(one.thoughts_in_content for cell in seen.matrix for one in cell.tries):
        cure = _REASONING_PARSER.get(seen.server.kind, _ANY_PARSER)
        yield LayerFault(Layer.PARSER, "Thoughts are left in the answer.", cure)
    elif not on.thoughts:
        problem = "Turning thinking on brought no thoughts."
        yield LayerFault(Layer.TEMPLATE, problem, "Leave FORGE_LLM_THINKING off.")
    if off.thoughts:
        problem = "The model thinks with thinking off, which costs tokens."
        yield LayerFault(Layer.TEMPLATE, problem, "Use a template with enable_thinking.")
    if on.calls < off.calls:
        problem = f"With thinking on, {on.calls} of {len(on.tries)} tries gave a call."
        yield LayerFault(
            Layer.MODEL, problem, "Leave FORGE_LLM_THINKING off, or pay for the retries."
        )
    if any(cell.thinking and cell.calls < on.calls for cell in seen.matrix):
        problem = "With thinking on, forcing a call gives fewer calls than not forcing one."
        yield LayerFault(Layer.SERVER, problem, "Nothing: gemma-forge never forces one.")
