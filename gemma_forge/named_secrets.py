"""Hide the value of each setting whose name says that it is a secret, in any common syntax."""

import re
from collections.abc import Sequence

SECRET = "[secret]"

# A name is split into words, so `awsSecretAccessKey` and `AWS_SECRET_ACCESS_KEY` count the same.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(?:password|passwd|passphrase|secret|token|authtok|credential|psk)s?"
    r"|(?:api|app|access|auth|secret|private|priv|master|signing|encryption|license)?keys?"
    r"|(?:db|admin|root|user|smtp|mail|ssh|store|key|bind)?(?:pass|pwd|pw)|creds|salt|pepper"
)
# With one of these after the secret word, the value is no secret, as in PASS_MAX_DAYS or TOKEN_URL.
_ABOUT = re.compile(
    r"max\w*|min|minlen|warn|days|age|len|length|size|bits|rounds|retry|timeout|ttl|lifetime|expiration"
    r"|file|path|dir|uri|url|command|type|format|method|algorithms?|exchange|policy|prompt|name|id"
    r"|authentication|pam|hashing|service|socket|conf|so|usage|identifier|environment|encryption"
)
# With one of these words, a `key` is no secret, as in HostKey or HandlePowerKey.
_OPEN_KEY = {
    "host",
    "public",
    "pub",
    "gpg",
    "authorized",
    "revoked",
    "trusted",
    "handle",
    "foreign",
}
_SWITCH_OR_PATH = re.compile(
    r"(?i:yes|no|true|false|on|off|none|null|enabled|disabled),?|/(?:etc|usr|var|run|opt|srv)/\S{0,200}"
)
_NUMBER = re.compile(r"-?\d{1,3}[a-z]?,?")
_LABEL = re.compile(r"[a-z_-]+")
_SUBSTITUTION = re.compile(r"""\"?\$[({]""")
_RANDOM = re.compile(r"""["']?[\w-]{0,12}?(?=[A-Za-z+/]{0,19}\d)[A-Za-z\d+/]{20}""")

_NAME = r"(?P<name>(?<![\w.-])[\w.-]++)"
# A name, a sign and a value, as in shell, systemd, INI, YAML, JSON, Python, PHP and make.
_PAIR = re.compile(rf"""{_NAME}(?P<sign>(?:\\?["'])?\]?(?:: str)?[ \t]*(?:=>|[:?+]?=|:))[ \t]*""")
# Kubernetes and XML give the name and the value a field each.
_FIELDS = re.compile(
    rf"""\b(?:name|key)["']?[:=] ?["']?{_NAME}["']?,?\s++["']?value(?P<sign>["']?[:=]) ?"""
)
_SETTINGS = (
    _PAIR,
    _FIELDS,
    re.compile(rf"""(?:define|setdefault|getenv|get)\([ \t]*["']{_NAME}(?P<sign>["'],)[ \t]*"""),
    re.compile(rf"<{_NAME}(?P<sign>>)(?=[^<\n]++</)"),
    # Apache, nginx, Dockerfiles, csh and flags have only a space between name and value.
    re.compile(rf"\b(?:(?i:setenv)|ENV|[a-z]{{1,10}}_param)[ \t]+{_NAME}(?P<sign>[ \t]+)"),
    re.compile(rf"(?=--){_NAME}(?P<sign>[ \t]+)(?![-<>|&;])"),
    re.compile(rf"(?m)^[ \t]*+(?=[A-Z\d]++_){_NAME}(?P<sign>[ \t]+)(?=[^\s=:]\S*+$)"),
)
_ASSIGNMENT = re.compile(rf"{_NAME}(?P<sign>=)")
_QUOTED = re.compile(
    r"""[bru]?(?:\"\"\"[\s\S]{0,9000}?\"\"\"|\'\'\'[\s\S]{0,9000}?\'\'\'"""
    r"""|(?:"(?:[^"\\]|\\[\s\S]){0,9000}+"|'[^']{0,9000}+')+[^\s,;)\]}"'/]*)"""
)
_BRACKETED = re.compile(r"\[[^\]]{0,9000}+\](?=[,}]|[ \t]*$)|\([^)]{0,9000}+\)$", re.MULTILINE)
_ONE_WORD = re.compile(r"(?:\\.|\S)*")
_REST_OF_LINE = re.compile(r"(?:\\\r?\n|[^\r\n])*")
_LINE_HEAD = re.compile(r"[ \t]*(?:[#;-][ \t]*)?")
_BLOCK_MARK = re.compile(r"(?:[|>][-+\d]*)?[ \t]*")
_ALREADY_HIDDEN = re.compile(rf"""{re.escape(SECRET)}(?![^\s,;)\]}}"'</])""")
_LONGEST_HEAD = 200


def hide(text: str) -> str:
    """Replace each secret value in a configuration file or a command's output with `[secret]`.

    The number of lines stays the same, and applying it a second time changes nothing.
    """
    return _hide(text, _SETTINGS)


def hide_in_prose(text: str) -> str:
    """Hide only the secrets that are written as `NAME=value`.

    The other syntaxes would damage sentences, which may well begin with `grub2_password: `.
    """
    return _hide(text, [_ASSIGNMENT]) if "=" in text else text


def _hide(text: str, settings: Sequence[re.Pattern[str]]) -> str:
    for setting in settings:
        pieces, done, position = [], 0, 0
        while found := setting.search(text, position):
            position = found.end()
            if end := _end_of_secret(found):
                pieces += [text[done:position], _hidden(text[position:end])]
                done = position = end
        text = "".join([*pieces, text[done:]])
    return text


def _hidden(value: str) -> str:
    return re.sub(r"\S[^\r\n]*", SECRET, value)


def _end_of_secret(found: re.Match[str]) -> int | None:
    """Return where the value of this setting ends if it is a secret, and otherwise None."""
    name, sign = found["name"], found["sign"].strip()
    words = [word.lower() for word in _WORD.findall(name)]
    places = [n for n, word in enumerate(words) if _SECRET_WORD.fullmatch(word)]
    if not places or any(map(_ABOUT.fullmatch, after := words[places[-1] + 1 :])):
        return None
    text, start = found.string, found.start("name")
    is_key = {words[n] for n in places} <= {"key", "keys"}
    if is_key and (_OPEN_KEY.intersection(words) or _SUBSTITUTION.match(text, found.end())):
        return None
    # Skip our own `[secret]`, and a scanner's `pass:`. In YAML, a space would follow the colon.
    if text.endswith(SECRET, 0, found.end("name") + 1) or found[0] == "pass:":
        return None
    before = text[max(start - _LONGEST_HEAD, 0) : start].rpartition("\n")[2]
    # Skip an error about a file (`/etc/passwd: ...`), nsswitch.conf, sudoers, and sudo's PWD=.
    if (sign == ":" and (before.endswith("/") or _is_tag(name, before))) or name == "PWD":
        return None
    if name.lower() in ("key", "keys") and name != "KEY" and not _RANDOM.match(text, found.end()):
        return None  # a plain `key` is most often an audit rule's label
    end = _end_of_value(found, before)
    value = text[found.end() : end].strip("\"' \t")
    if not value or _SWITCH_OR_PATH.fullmatch(value):
        return None
    if name == "KEY" and _LABEL.fullmatch(value):  # the vendor's fixes keep audit labels in KEY
        return None
    return None if (after or name == "pass") and _NUMBER.fullmatch(value) else end


def _is_tag(name: str, before: str) -> bool:
    """Tell whether `name:` is a tag of sudoers, or the start of a message or an nsswitch line."""
    return name in ("PASSWD", "NOPASSWD") or (
        name in ("passwd", "chpasswd") and not before.isspace()
    )


def _end_of_value(found: re.Match[str], before: str) -> int:
    """Return where a setting's value ends. `before` is its line up to the name."""
    text, start, sign = found.string, found.end(), found["sign"].strip()
    if _ALREADY_HIDDEN.match(text, start):
        return start
    if sign == ">":
        return text.index("</", start)
    quote = before[-1:]
    # The quotes are around both name and value, as in Environment="NAME=two words".
    if quote in ('"', "'") and quote not in sign and found.re in (_PAIR, _ASSIGNMENT):
        return _end(re.compile(rf"(?:\\.|[^{quote}\n])*"), text, start)
    if whole := _QUOTED.match(text, start) or _BRACKETED.match(text, start):
        return whole.end()
    head = _LINE_HEAD.fullmatch(before.rstrip("\"'"))
    if found.re is _ASSIGNMENT or not (head or (found.re is _FIELDS and sign == ":")):
        return _end(_ONE_WORD, text, start)
    end = _end(_REST_OF_LINE, text, start)
    if head and sign.endswith(":") and _BLOCK_MARK.fullmatch(text, start, end):
        # In YAML, the lines below that are indented further, or are a list, hold the value.
        width = len(head[0])
        below = rf"(?:(?:\r?\n)++(?: {{{width + 1}}}| {{{width}}}- )[^\r\n]*)*"
        return _end(re.compile(below), text, end)
    return end


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
