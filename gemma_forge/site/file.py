"""The site file: the facts that only the site has."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from gemma_forge.site import answers, own_fixes, validators
from gemma_forge.site.answers import Answer
from gemma_forge.site.own_fixes import OwnFix
from gemma_forge.site.yaml_nodes import NodeReader

SECRET_KEY = "boot_password_hash"
_TEXT_KEY = "certificate_match"  # its value is not split into words
MOST_ITEMS = 1000
_SINGLE = {
    "log_server": validators.server,
    "admin_email": validators.email,
    SECRET_KEY: validators.grub_hash,
    "boot_user": validators.boot_user,
    "tmp_size": validators.size,
    _TEXT_KEY: validators.match_rule,
    "sysadm_group": validators.account,
}
_LISTS = {
    "time_servers": validators.host,
    "name_servers": validators.address,
    "allowed_accounts": validators.account,
    "open_ports": validators.port,
    "trusted_paths": validators.trusted_path,
}
_KEYS = ("format", *_SINGLE, *_LISTS, "values", "fixes", "answers")
_NOTHING = ("", "~", "null", "Null", "NULL")
_SHAPE = f"Write `key: value` lines, as `gemma-forge init` does. {answers.SHAPE}"


@dataclass(frozen=True)
class Given:
    value: str
    place: str  # the file and the line


@dataclass(frozen=True)
class Site:
    path: Path | None = None
    facts: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)  # by key
    places: Mapping[str, str] = field(default_factory=dict)  # of those keys
    values: Mapping[str, Given] = field(default_factory=dict)  # of the content, by name
    fixes_folder: Path | None = None
    fixes: Mapping[str, OwnFix] = field(default_factory=dict)  # by rule id, in lower case
    answers: tuple[Answer, ...] = ()

    @property
    def shown_facts(self) -> dict[str, str]:
        """In place of the hash stands a mark that changes with it."""
        shown = {key: " ".join(words) for key, words in self.facts.items()}
        if SECRET_KEY in shown:
            shown[SECRET_KEY] = f"set-{_digest(shown[SECRET_KEY])[:8]}"
        return shown

    @property
    def digest(self) -> str:
        """Of all that bears on a fix."""
        values = sorted((name, given.value) for name, given in self.values.items())
        scripts = sorted((rule_id, fix.script) for rule_id, fix in self.fixes.items())
        known = (sorted(self.facts.items()), values, scripts)
        return _digest(repr(known)) if any(known) else ""

    @property
    def host_names(self) -> tuple[str, ...]:
        """With the addresses. A model may use these."""
        facts = self.facts
        return (
            *(validators.split_server(server)[0] for server in facts.get("log_server", ())),
            *(address.partition("@")[2] for address in facts.get("admin_email", ())),
            *facts.get("time_servers", ()),
            *facts.get("name_servers", ()),
            *(given.value for given in self.values.values() if " " not in given.value),
        )


def _digest(words: str) -> str:
    return hashlib.sha256(words.encode()).hexdigest()


def read(path: Path | None) -> Site:
    reader = NodeReader(path, "FORGE_SITE", _SHAPE) if path else None
    if not (path and reader) or (node := reader.top()) is None:
        return Site(path)
    written = reader.fields(node, "a site file", _KEYS, {})
    top = {key: value for key, value in written.items() if value.value not in _NOTHING}
    reader.check_format(top)
    facts = {
        key: _words(reader, top[key], key, spelling)
        for key, spelling in (_SINGLE | _LISTS).items()
        if key in top
    }
    # An empty list of ports or accounts is a decision. One of servers is none.
    facts = {k: v for k, v in facts.items() if v or k in ("open_ports", "allowed_accounts")}
    folder = path.parent / Path(reader.raw(top["fixes"])).expanduser() if "fixes" in top else None
    return Site(
        path,
        facts,
        {key: reader.place(top[key]) for key in facts},
        _values(reader, top["values"]) if "values" in top else {},
        folder,
        own_fixes.read(folder, reader.place(top["fixes"])) if folder else {},
        answers.read(reader, top["answers"]) if "answers" in top else (),
    )


def _words(
    reader: NodeReader, node: yaml.Node, key: str, spelling: Callable[[str], str]
) -> tuple[str, ...]:
    """A list may also be one value, or several on one line."""
    found: dict[str, None] = {}
    for item in dict.fromkeys(node.value) if isinstance(node, yaml.SequenceNode) else [node]:
        for word in _split(reader.raw(item), key):
            try:
                found[spelling(word)] = None
            except ValueError as error:
                shown = "the value" if key == SECRET_KEY else repr(reader.text(item)[:80])
                raise reader.fault(
                    item, f"{shown} is wrong for `{key}`", f"Give {error}."
                ) from None
    if len(found) > (1 if key in _SINGLE else MOST_ITEMS):
        most = "one value" if key in _SINGLE else f"at most {MOST_ITEMS} values"
        raise reader.fault(node, f"`{key}` has {len(found)} values", f"Give {most}.")
    return tuple(found)


def _split(value: str, key: str) -> list[str]:
    if key == _TEXT_KEY:
        return [value]
    if key == "tmp_size":
        return [value.replace(" ", "")]
    if key == "open_ports":
        value = re.sub(r"(?<=\d) */ *(?=\w)", "/", value)
    return re.findall(r"[^\s,]+", value)


def _values(reader: NodeReader, node: yaml.Node) -> dict[str, Given]:
    if not isinstance(node, yaml.MappingNode):
        raise reader.fault(
            node, "`values` is not a mapping", "Indent `name: value` lines under it."
        )
    found = {}
    for key, value in node.value:
        name = re.sub(r"^xccdf_.*?_value_", "", reader.text(key)).lower()
        if name in found:
            raise reader.fault(key, f"`{name[:80]}` comes twice", "Give it once.")
        if reader.raw(value) not in _NOTHING:
            found[name] = Given(reader.raw(value), reader.place(value))
    return found
