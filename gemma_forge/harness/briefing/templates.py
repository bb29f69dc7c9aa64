"""Load the templates of the briefings and cues, and word messages with them.

A template is a Jinja file of blocks, one for each message. A user's file may replace any of the
blocks. The values are shortened and marked as host output before a template gets them.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gemma_forge.errors import UsageError
from gemma_forge.settings import Guidance, Role

NAMES = (*(f"{role}.jinja" for role in Role), *(f"cues-{level}.jinja" for level in Guidance))
_JINJA = ImmutableSandboxedEnvironment(
    undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_CURE = "`gemma-forge instructions` copies the default, which uses every block and variable."

Templates = Mapping[str, jinja2.Template]  # by file name


@dataclass(frozen=True)
class Cue:
    """The situation with which a message ends: a block of the cues, and its variables."""

    name: str
    values: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Wording:
    """Words one role's messages, with the user's `own` templates where they have the block."""

    role: Role
    guidance: Guidance = Guidance.FULL
    own: Templates = field(default_factory=dict)

    def message(self, block: str, **values: object) -> str:
        return self._render(f"{self.role}.jinja", block, values)

    def cue(self, cue: Cue) -> str:
        return self._render(f"cues-{self.guidance}.jinja", cue.name, cue.values)

    def _render(self, name: str, block: str, values: Mapping[str, object]) -> str:
        """Fill a block in, and drop its empty lines. A block that no file has is empty."""
        candidates = filter(None, (self.own.get(name), _default_template(name)))
        if not (template := next((one for one in candidates if block in one.blocks), None)):
            return ""
        try:
            filled = "".join(template.blocks[block](template.new_context(dict(values))))
        except Exception as error:  # a user's expression may raise anything
            raise UsageError(f"The block {block} of {name} fails: {error}.", _CURE) from error
        return "\n".join(line.rstrip() for line in filled.splitlines() if line.strip())


def default(name: str) -> str:
    """Return the text of a template that gemma-forge ships."""
    return (resources.files("gemma_forge.harness") / "instructions" / name).read_text()


@functools.cache
def _default_template(name: str) -> jinja2.Template:
    return _JINJA.from_string(default(name))


def compiled(name: str, written: str, path: Path) -> jinja2.Template:
    """Compile a user's template. Refuse a block or a variable that no run would fill in."""
    try:
        template, used = _JINJA.from_string(written), _variables(written)
    except jinja2.TemplateSyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}: {error.message}", _CURE) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply.", _CURE) from None
    known = _variables(default(name.replace(Guidance.LIGHT, Guidance.FULL)))
    if not used:
        raise UsageError(f"{path} has no block, so nothing of it would be used.", _CURE)
    for block, names in used.items():
        if block not in known:
            cure = f"The blocks are {', '.join(known)}."
            raise UsageError(f"{path} has the unknown block {block}.", cure)
        if unknown := sorted(names - known[block]):
            cure = f"It may use {', '.join(sorted(known[block])) or 'none'}."
            raise UsageError(f"{path}: {block} uses the unknown variable {unknown[0]}.", cure)
    return template


def _variables(source: str) -> dict[str, set[str]]:
    """Return, by block, the variables that it reads and does not set, and their fields as `.id`."""
    found = {}
    for block in _JINJA.parse(source).find_all(nodes.Block):
        names = list(block.find_all(nodes.Name))
        own = {"loop", *_JINJA.globals, *(one.name for one in names if one.ctx != "load")}
        fields = (one.attr for one in block.find_all(nodes.Getattr) if not _is_jinjas(one))
        found[block.name] = {one.name for one in names} - own | {f".{name}" for name in fields}
    return found


def _is_jinjas(field: nodes.Getattr) -> bool:
    """Tell whether an attribute is one that every loop or every text has."""
    return hasattr(str, field.attr) or getattr(field.node, "name", "") == "loop"
