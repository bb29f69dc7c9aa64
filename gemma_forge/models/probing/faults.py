"""The faults that a layer of the model stack can have, with their cures.

This module imports little, so that probing a model file starts quickly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from gemma_forge.models.template import Template

_NEW_TEMPLATE = (
    "Get a newer copy of the model, or give the server the publisher's current template "
    "(llama.cpp: --chat-template-file; vLLM: --chat-template)."
)


class Layer(StrEnum):
    SERVER = "server"
    TEMPLATE = "chat template"
    PARSER = "server's parser"
    MODEL = "model or quant"


@dataclass(frozen=True)
class LayerFault:
    """A problem in one layer, and what the user can do about it."""

    layer: Layer
    problem: str
    cure: str
    fatal: bool = False  # the agents cannot work like this


def of_template(template: Template | None) -> Iterator[LayerFault]:
    """Yield the faults that a chat template's source shows."""
    if template and template.is_outdated:
        problem = "It is an outdated Gemma 4 template, which loses the results of tools."
        yield LayerFault(Layer.TEMPLATE, problem, _NEW_TEMPLATE)
    if template and not template.has_tools:
        yield LayerFault(Layer.TEMPLATE, "It never shows the model its tools.", _NEW_TEMPLATE, True)


def missing_template() -> LayerFault:
    return LayerFault(
        Layer.TEMPLATE, "The file has none, so the server would guess.", _NEW_TEMPLATE
    )


def lost_result() -> LayerFault:
    problem = "The model did not repeat the tool's result: the template lost it, or the model."
    return LayerFault(Layer.TEMPLATE, problem, _NEW_TEMPLATE)
