"""Load each role's instructions, from the user's file or the default, and fill in variables."""

import re
from collections.abc import Callable, Collection, Mapping
from importlib import resources
from pathlib import Path

import jinja2
from jinja2 import nodes
from jinja2.sandbox import SandboxedEnvironment

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.record.events import Instructions
from gemma_forge.scap.scanning.scan_setup import DEFAULT_PROFILE
from gemma_forge.settings import ENCODING, Role, Settings

LARGEST_FILE = 64 << 10
DEFAULT = "default"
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
    return (resources.files(__package__) / f"instructions/{role}.md").read_text()


def load(folder: Path | None, settings: Settings, warn: Say) -> InstructionSet:
    """Return each role's instructions. A role without a file in the folder gets the default."""
    own = _files(folder, warn) if folder else {}
    return {
        role: filled(_read(own[role]), str(own[role]), settings, warn)
        if role in own
        else Instructions(default(role).strip(), DEFAULT)
        for role in Role
    }


def copy_defaults(folder: Path, say: Say) -> None:
    """Write the default instructions into the folder. A file that is there is kept."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        present = {path.name.lower(): path for path in folder.iterdir()}
        for role in Role:
            if path := present.get(f"{role}.md"):
                say(f"Kept {path}, which exists.")
            else:
                (path := folder / f"{role}.md").write_text(default(role))
                say(f"Wrote {path}.")
    except OSError as error:
        raise UsageError(
            f"{folder} cannot be written: {error.strerror}.", "Name a folder that you can write."
        ) from error


def _files(folder: Path, warn: Say) -> dict[Role, Path]:
    """Find each role's file in the folder, and warn of files that look misnamed."""
    names = {f"{role}.md": role for role in Role}
    cure = f"`gemma-forge instructions {folder}` copies the defaults there."
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise UsageError(f"{folder} cannot be read: {error.strerror}.", cure) from error
    found: dict[Role, Path] = {}
    for path in paths:
        if role := names.get(path.name.lower()):
            if found.setdefault(role, path) != path:
                raise UsageError(f"Both {found[role]} and {path} exist.", "Keep one.")
        elif path.suffix.lower() in (".md", ".txt") and path.stem.lower() != "readme":
            warn(f"{path} is not read. The names are {', '.join(names)}.")
    if not found:
        raise UsageError(f"{folder} holds none of {', '.join(names)}.", cure)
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
