"""The typed edits that change a file's lines. Their docstrings are sent to the model."""

import re
from collections.abc import Sequence

from gemma_forge.errors import RefusalError
from gemma_forge.on_host.daemons.common.daemon import FileFormat
from gemma_forge.on_host.daemons.common.registry import format_of
from gemma_forge.protocol.privacy import SECRET_PATH
from gemma_forge.remediation.edits.edit import Edit, full_path, source_of, typed_edit
from gemma_forge.scap.oval.patterns import ANY

# This shell line drops the section if the file has none, since a model may make one up.
_WITHOUT_SECTIONS = r"""[[ ! -s $path ]] || grep -q '^\s*\[' "$path" || section="""
_ACCOUNT_FILES = ("/etc/passwd", "/etc/group")  # only their own commands may edit these


@typed_edit()
def set_option(path: str, name: str, value: str, section: str = "") -> Edit:
    """Set one option in a file, in place of its old value."""
    path, name, value = _text_file(path), _one_line(name).rstrip("= "), _one_line(value)
    kind = format_of(path)
    if not name or "=" in name:
        raise RefusalError("Give the option's name alone, and its value as the value.")
    if kind.is_a_list(name) or not value:
        return add_line(path, [f"{name} {value}"])
    if kind.inline:
        name = re.sub(r"^(Defaults|export|readonly|(typeset|declare)( -\w+)*) ", "", name)
    line = kind.option.format(name=name, value=value)
    if name == "umask":  # in a shell, umask is a command and not a variable
        line = f"umask {value}"
    key = _matching(name.lower())
    key = re.sub(r"\\\.|/", "[./]", key) if kind.slash_is_dot else key
    variables = {"key": key, "name": name, "value": value, "inline": _flag(kind.inline)}
    checked = _checked([line], kind) if line else ""
    return _placing(f"set {name} to {value} in {path}", path, checked, section, **variables)


@typed_edit()
def add_line(path: str, lines: list[str], before: str = "") -> Edit:
    """Add whole lines to a file."""
    path, given = _text_file(path), [row for line in lines for row in line.splitlines()]
    if not (rows := [_one_line(row, keep_indent=True) for row in given if row.strip()]):
        raise RefusalError("Give at least one line.")
    section = rows.pop(0) if rows[1:] and re.fullmatch(r"\[.+\]", rows[0]) else ""
    above = {"before": _matching(_one_line(before).lower())} if before.strip() else {}
    summary, kind = f"add to {path}: {' | '.join(rows)}", format_of(path)
    if kind.is_ordered and len(rows) > 1 and not above:
        return _rewriting(
            summary, path, _adding("interleave_lines.awk"), lines=_checked(rows, kind)
        )
    return _placing(summary, path, _checked(rows, kind), section, **above)


@typed_edit()
def replace_line(path: str, old: str, new: str) -> Edit:
    """Replace a line of a file, or some words in it."""
    path, old, new = _text_file(path), _one_line(old), _one_line(new)
    if not old or old == new:
        raise RefusalError("Give text that is in the file as old, and other text as new.")
    grows = _flag(old in new)
    variables = {"old": _matching(old), "new": new, "done": _matching(new), "grows": grows}
    return _rewriting(
        f"in {path}, replace `{old}` by `{new}`", path, source_of("replace_text.awk"), **variables
    )


@typed_edit()
def remove_line(path: str, text: str) -> Edit:
    """Remove the lines that hold the text."""
    path, holding = _text_file(path), _one_line(text)
    if not re.search(r"\w", holding):
        raise RefusalError("Give the line to remove, or a word of it.")
    summary = f"remove from {path} the lines with `{holding}`"
    return _rewriting(
        summary, path, source_of("replace_text.awk"), old=_matching(holding), whole="1"
    )


def _placing(summary: str, path: str, lines: str, section: str, **variables: str) -> Edit:
    """Make an edit that puts lines into a file, in the right section and position."""
    kind = format_of(path)
    named = section.strip("[] ") if kind.may_have_sections else ""
    section = kind.section or named
    own = {"before": kind.before, "section": _one_line(section), "lines": lines}
    first = _WITHOUT_SECTIONS if section and "key" in variables and not kind.section else ""
    return _rewriting(summary, path, _adding("set_lines.awk"), first, **own | variables)


def _adding(name: str) -> str:
    """Return the text of an awk program that adds lines."""
    return f"{source_of('shared.awk')}\n{source_of(name)}"


def _rewriting(summary: str, path: str, program: str, first: str = "", **variables: str) -> Edit:
    """Make an edit that filters a file through an awk program, which gets the `variables`.

    The shell line `first` runs before that. A new sysctl is also loaded into the running kernel.
    """
    kind, given = format_of(path), {name: value for name, value in variables.items() if value}
    about = {"check": kind.check, "mode": kind.mode, "program": program}
    if kind.is_ordered:
        about["has_jumps"] = "1"
    loaded = "lines" if "lines" in given else "new"
    last = f'{kind.load} <<< "${loaded}"' if kind.load and "=" in given.get(loaded, "") else ""
    commands = "\n".join(filter(None, (first, source_of("rewrite.sh"), last)))
    return Edit.of(summary, commands, path=path, **given, **about)


def is_editable(path: str) -> bool:
    """Tell whether these edits take the file. They refuse account files and files with secrets."""
    return not (SECRET_PATH.search(path) or path in _ACCOUNT_FILES)


def _text_file(path: str) -> str:
    """Return the normalised path, or refuse it."""
    if not is_editable(path := full_path(path)):
        raise RefusalError(f"{path} is not edited by hand. Use its own command in apply_fix.")
    return path


def _one_line(words: str, *, keep_indent: bool = False) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f]", words.strip()):
        raise RefusalError("Give one line.")
    if ANY in words:
        raise RefusalError(f"{ANY} stands for a real value. Take that from the host's own lines.")
    return words.rstrip() if keep_indent else words.strip()


def _checked(lines: Sequence[str], kind: FileFormat) -> str:
    """Join the lines, and refuse any that lacks the form of this kind of file."""
    for line in lines:
        if not (line.startswith("#") or re.fullmatch(kind.line, line.strip())):
            raise RefusalError(f"`{line}` is not a whole, valid line for this file.")
    return "\n".join(lines)


def _matching(words: str) -> str:
    """Return an awk pattern that matches these words with any space between them."""
    return "[ \t]+".join(re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", word) for word in words.split())


def _flag(is_set: bool) -> str:
    """Spell a boolean for the awk programs, which take any text but the empty one as true."""
    return "1" if is_set else ""
