"""Read `.env`, taking each value as it was written and skipping no line, and add to it.

python-dotenv is not used: it expands `${name}`, decodes backslash escapes and skips what it cannot
parse. Each of those can switch a health check or a waiver off.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from gemma_forge.atomic_write import replace_file
from gemma_forge.errors import UsageError

ENV_FILE = ".env"
LONGEST = 1 << 20  # characters

_LINE = re.compile(
    r"""
    [^\S\n]*+
    (?:
        (?:export[^\S\n]++)? (?P<name>[A-Za-z_][A-Za-z0-9_.-]*+) [^\S\n]*+ =
        (?:
            [^\S\n]*+ ' (?P<single> [^']*+ ) '
          | [^\S\n]*+ " (?P<double> (?:\\[\s\S]|[^"\\])*+ ) "
            # A bare value ends at a blank before a hash sign, unless quotes in it hide that.
          | (?![^\S\n]*+['"])
            (?P<bare> (?: \\. | '[^'\n]*+' | "(?:\\.|[^"\\\n])*+" | (?![^\S\n]\#). )*+ )
        )
    )?
    [^\S\n]*+ (?:\#.*)? (?:\n|\Z)
    """,
    re.VERBOSE,
)
_SETTING = re.compile(
    r"^[^\S\n]*+(?:export[^\S\n]++)?((?:FORGE|OTEL)_[A-Z_]{1,40})(?:[\s:=]|$)", re.I | re.M
)


def read() -> dict[str, str]:
    """Return the values of `.env` in the current folder, by their names in capitals."""
    written, values, position = _text(), {}, 0
    while position < len(written):
        line = _LINE.match(written, position)
        if not line or _swallows_a_setting(line[0]):
            raise _bad_line(written, position)
        if line["name"]:
            values[line["name"].upper()] = _value(line)
        position = line.end()
    return values


def add(values: Mapping[str, str]) -> None:
    """Append a line for each value to `.env`, which is made if need be."""
    written = _text()
    if written and not written.endswith("\n"):
        written += "\n"
    written += "".join(f"{name}={_quoted(value)}\n" for name, value in values.items())
    try:
        replace_file(Path(ENV_FILE), written.encode())
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"{' and '.join(values)} cannot be written to {ENV_FILE}: {error}.",
            "Work in a folder that you can write, or set that in the environment.",
        ) from error


def _quoted(value: str) -> str:
    """Return the value as it must be written for `read` to give it back."""
    if re.fullmatch(r"[\w@:./-]+", value):
        return value
    escaped = re.sub(r'(["\\])', r"\\\1", value)
    return f'"{escaped}"'


def _text() -> str:
    if not os.path.lexists(ENV_FILE) or os.path.isdir(
        ENV_FILE
    ):  # a folder of this name is a virtualenv
        return ""
    try:
        with Path(ENV_FILE).open(encoding="utf-8-sig") as file:
            written = file.read(LONGEST + 1)
    except UnicodeError:
        raise UsageError(f"{ENV_FILE} is not UTF-8 text.", "Save it as UTF-8.") from None
    except OSError as error:
        cause = f"{ENV_FILE} cannot be read: {error.strerror}."
        raise UsageError(cause, "Make it a file that this user can read.") from error
    if "\0" in written:
        raise UsageError(f"{ENV_FILE} is not UTF-8 text.", "Save it as UTF-8.")
    if len(written) > LONGEST:
        raise UsageError(f"{ENV_FILE} is larger than 1 MB.", "Keep only settings in it.")
    return written


def _swallows_a_setting(assignment: str) -> bool:
    """Tell whether a quote that was left open runs on over another setting's line."""
    return bool(_SETTING.search(assignment.partition("\n")[2]))


def _value(line: re.Match[str]) -> str:
    if line["double"] is not None:
        return re.sub(r'\\(["\\])', r"\1", line["double"])
    if line["single"] is not None:
        return line["single"]
    return line["bare"].strip()


def _bad_line(written: str, position: int) -> UsageError:
    """Return the error for a line. It quotes only the setting's name, as the rest may be secret."""
    number = written.count("\n", 0, position) + 1
    setting = _SETTING.match(written[position:])
    named = f" ({setting[1]})" if setting else ""
    return UsageError(
        f"{ENV_FILE}, line {number}{named}, is not NAME=value.",
        "Correct it, or put # before it. A value that begins with a quote must end with that "
        "quote, and have no other like it inside.",
    )
