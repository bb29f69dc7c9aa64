"""Edits of a file's lines."""

import re
from collections.abc import Sequence

from gemma_forge.errors import RefusalError
from gemma_forge.on_host.inspection.facts import SECRET_PATH
from gemma_forge.remediation.edits.edit import Edit, full_path, source_of
from gemma_forge.remediation.edits.file_kinds import FileKind, kind_of
from gemma_forge.scap.oval.patterns import ANY

# A model may name a section for a file that has none.
_WITHOUT_SECTIONS = r"""[[ ! -s $path ]] || grep -q '^\s*\[' "$path" || section="""
_TOOLS_OWN = ("/etc/passwd", "/etc/group")


def set_option(path: str, name: str, value: str, section: str = "") -> Edit:
    path, name, value = _text_file(path), _one_line(name).rstrip("= "), _one_line(value)
    kind = kind_of(path)
    if not name or "=" in name:
        raise RefusalError("Give the option's name alone, and its value as the value.")
    if kind.is_a_list(name) or not value:
        return add_lines(path, [f"{name} {value}"])
    if kind.inline:
        name = re.sub(r"^(Defaults|export|readonly|(typeset|declare)( -\w+)*) ", "", name)
    line = kind.option.format(name=name, value=value)
    if name == "umask":  # the shell's is a command
        line = f"umask {value}"
    key = _matching(name.lower())
    key = re.sub(r"\\\.|/", "[./]", key) if kind.is_sysctl else key
    terms = {"key": key, "name": name, "value": value, "inline": "1" * kind.inline}
    checked = _checked([line], kind) if line else ""
    return _placing(f"set {name} to {value} in {path}", path, checked, section, **terms)


def add_lines(path: str, lines: Sequence[str], before: str = "") -> Edit:
    path, given = _text_file(path), [row for line in lines for row in line.splitlines()]
    if not (rows := [_one_line(row, keep_indent=True) for row in given if row.strip()]):
        raise RefusalError("Give at least one line.")
    section = rows.pop(0) if rows[1:] and re.fullmatch(r"\[.+\]", rows[0]) else ""
    above = {"before": _matching(_one_line(before).lower())} if before.strip() else {}
    summary = f"add to {path}: {' | '.join(rows)}"
    return _placing(summary, path, _checked(rows, kind_of(path)), section, **above)


def replace_text(path: str, old: str, new: str) -> Edit:
    path, old, new = _text_file(path), _one_line(old), _one_line(new)
    if not old or old == new:
        raise RefusalError("Give text that is in the file as old, and other text as new.")
    terms = {"old": _matching(old), "new": new, "done": _matching(new), "grows": "1" * (old in new)}
    return _rewriting(f"in {path}, replace `{old}` by `{new}`", path, "replace_text.awk", **terms)


def remove_lines(path: str, holding: str) -> Edit:
    path, holding = _text_file(path), _one_line(holding)
    if not re.search(r"\w", holding):
        raise RefusalError("Give the line to remove, or a word of it.")
    summary = f"remove from {path} the lines with `{holding}`"
    return _rewriting(summary, path, "replace_text.awk", old=_matching(holding), whole="1")


def _placing(summary: str, path: str, lines: str, section: str, **terms: str) -> Edit:
    kind = kind_of(path)
    section = kind.section or section.strip("[] ") * kind.may_have_sections
    own = {"before": kind.before, "section": _one_line(section), "lines": lines}
    first = _WITHOUT_SECTIONS if section and "key" in terms and not kind.section else ""
    return _rewriting(summary, path, "set_lines.awk", first, **own | terms)


def _rewriting(summary: str, path: str, program: str, first: str = "", **terms: str) -> Edit:
    kind, given = kind_of(path), {name: value for name, value in terms.items() if value}
    about = {"check": kind.check, "mode": kind.mode, "program": source_of(program)}
    loaded = "lines" if "lines" in given else "new"
    last = (
        f'sysctl -q -p - <<< "${loaded}"' if kind.is_sysctl and "=" in given.get(loaded, "") else ""
    )
    commands = "\n".join(filter(None, (first, source_of("rewrite.sh"), last)))
    return Edit.of(summary, commands, path=path, **given, **about)


def _text_file(path: str) -> str:
    if SECRET_PATH.search(path := full_path(path)) or path in _TOOLS_OWN:
        raise RefusalError(f"{path} is not edited by hand. Use its own command in try_fix.")
    return path


def _one_line(words: str, *, keep_indent: bool = False) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f]", words.strip()):
        raise RefusalError("Give one line.")
    if ANY in words:
        raise RefusalError(f"{ANY} stands for a real value. Take that from the host's own lines.")
    return words.rstrip() if keep_indent else words.strip()


def _checked(lines: Sequence[str], kind: FileKind) -> str:
    for line in lines:
        if not (line.startswith("#") or re.fullmatch(kind.line, line.strip())):
            raise RefusalError(f"`{line}` is not a whole, valid line for this file.")
    return "\n".join(lines)


def _matching(words: str) -> str:
    """For awk: these words, with any space between them."""
    return "[ \t]+".join(re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", word) for word in words.split())
