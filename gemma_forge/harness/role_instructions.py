"""Load the instructions and templates, from the user's files or the defaults."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import jinja2
from jinja2 import nodes
from jinja2.sandbox import SandboxedEnvironment

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.harness.briefing import templates
from gemma_forge.record.events import Instructions
from gemma_forge.scap.scanning.scan_setup import DEFAULT_PROFILE
from gemma_forge.settings import ENCODING, Role, Settings

LARGEST_FILE = 64 << 10
DEFAULT = "default"
_FILES = (*(f"{role}.md" for role in Role), *templates.NAMES)
# Shell examples are full of `{%` and `${#name}`, which Jinja would read as statements and comments.
# Both are switched off by giving them marks with a NUL, which no instructions hold.
_JINJA = SandboxedEnvironment(
    undefined=jinja2.StrictUndefined,
    block_start_string="\0%",
    comment_start_string="\0#",
    keep_trailing_newline=True,
)
_NO_VARIABLE = "what follows {{ is not a variable and its closing }}."
_PLAIN_BRACES = '{{ "{{" }}'
_ONE_BRACE = re.compile(r"(?<![$%{])\{([a-z_]+)\}(?!\})")

Say = Callable[[str], None]


InstructionSet = Mapping[Role, Instructions]


def default(role: Role) -> str:
    """Return the instructions that gemma-forge ships for the role."""
    return templates.default(f"{role}.md")


def load(folder: Path | None, settings: Settings, warn: Say) -> InstructionSet:
    """Return each role's instructions. A role without a file in the folder gets the default."""
    own = _files(folder, warn) if folder else {}
    return {
        role: filled(_read(path), str(path), settings, warn)
        if (path := own.get(f"{role}.md"))
        else Instructions(default(role).strip(), DEFAULT)
        for role in Role
    }


def own_templates(folder: Path | None) -> templates.Templates:
    """Compile the templates that the folder has. `load` warns of its misnamed files."""
    own = _files(folder, warn=lambda _: None) if folder else {}
    found = ((name, own[name]) for name in templates.NAMES if name in own)
    return {name: templates.compiled(name, _read(path), path) for name, path in found}


def copy_defaults(folder: Path, say: Say) -> None:
    """Write the default instructions and templates into the folder, but keep any that it has."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        present = {path.name.lower(): path for path in folder.iterdir()}
        for name in _FILES:
            if path := present.get(name):
                say(f"Kept {path}, which exists.")
            else:
                (path := folder / name).write_text(templates.default(name))
                say(f"Wrote {path}.")
    except OSError as error:
        raise UsageError(
            f"{folder} cannot be written: {error.strerror}.", "Name a folder that you can write."
        ) from error


def _files(folder: Path, warn: Say) -> dict[str, Path]:
    """Find the folder's files by their names in lower case, and warn of any that look misnamed."""
    cure = f"`gemma-forge instructions {folder}` copies the defaults there."
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise UsageError(f"{folder} cannot be read: {error.strerror}.", cure) from error
    found: dict[str, Path] = {}
    for path in paths:
        if (name := path.name.lower()) in _FILES:
            if found.setdefault(name, path) != path:
                raise UsageError(f"Both {found[name]} and {path} exist.", "Keep one.")
        elif path.suffix.lower() in (".md", ".txt", ".jinja") and path.stem.lower() != "readme":
            warn(f"{path} is not read. The names are {', '.join(_FILES)}.")
    if not found:
        raise UsageError(f"{folder} holds none of {', '.join(_FILES)}.", cure)
    return found


def as_written(instructions: Instructions) -> str:
    """Return the instructions as their file has them, with the variables not filled in."""
    is_default = instructions.source == DEFAULT
    return instructions.text if is_default else _read(Path(instructions.source))


def filled(written: str, path: str, settings: Settings, warn: Say) -> Instructions:
    """Fill in the variables, whose names may be in any case. `path` is for messages."""
    variables = {
        "target": settings.target_name,
        "profile": settings.profile or DEFAULT_PROFILE,
        "app_units": ", ".join(settings.app_units) or "none named",
        "app_data": ", ".join(settings.app_data) or "none named",
    }

    template = _template(written, path, variables)
    for name in dict.fromkeys(_ONE_BRACE.findall(written)):
        warn(f"{{{name}}} in {path} stays as it is. A variable has two braces.")
    return Instructions(template.render(variables), path)


def _template(written: str, path: str, variables: Collection[str]) -> jinja2.Template:
    """Compile instructions, in which braces may hold only a known variable or a quoted text.

    Expressions are refused, because `eval --optimize` also brings what a model has written here.
    """
    cure = f"The variables are {', '.join(variables)}. For two plain braces, write {_PLAIN_BRACES}."
    try:
        tree = _JINJA.parse(written)
    except jinja2.TemplateSyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}: {_NO_VARIABLE}", cure) from None
    except RecursionError:
        raise UsageError(f"{path}: {_NO_VARIABLE}", cure) from None
    for node in tree.find_all(nodes.Expr):
        if isinstance(node, nodes.Name):
            if node.name.lower() not in variables:
                shown = "{{ " + text.shorten(node.name, 30) + " }}"
                cause = f"{path}, line {node.lineno}, uses the unknown variable {shown}."
                raise UsageError(cause, cure)
            node.name = node.name.lower()
        elif not isinstance(node, nodes.TemplateData | nodes.Const):
            raise UsageError(f"{path}, line {node.lineno}: {_NO_VARIABLE}", cure)
    return _JINJA.from_string(tree)


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} leaves no room in the model's context.", "Shorten it.")
        written = path.read_text(ENCODING).strip()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read: {error}.", "Save it as UTF-8 text.") from error
    if not written or "\0" in written:
        raise UsageError(
            f"{path} is empty, or is not UTF-8 text.", "Delete it to get the default instructions."
        )
    if text.without_credentials(written) != written:
        raise UsageError(f"{path} holds a password hash or a private key.", "Take it out.")
    return written
