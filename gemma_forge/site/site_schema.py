"""The schema of the site file: its keys, and how each one's value is checked."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, ClassVar

import yaml
from pydantic import AfterValidator, BeforeValidator, PlainValidator, ValidationInfo

from gemma_forge.site import validators
from gemma_forge.site.answers import AnswerEntries
from gemma_forge.site.schema import (
    FORMAT,
    Format,
    Prose,
    SchemaError,
    Section,
    command,
    count_texts,
    display_text,
    exact_text,
    items_of,
)

MOST_ITEMS = 1000
MOST_CHECKS = 100
_LONGEST_MARKING = 100
_CHECK_NAME = re.compile(r"\w[\w .-]{0,59}")
_BLANKS = ("", "~", "null", "Null", "NULL")

Words = tuple[str, ...]


def _at_commas_and_spaces(value: str) -> list[str]:
    return re.findall(r"[^\s,]+", value)


def _not_split(value: str) -> list[str]:
    return [value]


def _without_spaces(value: str) -> list[str]:
    return [value.replace(" ", "")]


def _into_ports(value: str) -> list[str]:
    """Split a list of ports, in which `22 / tcp` is one port."""
    return _at_commas_and_spaces(re.sub(r"(?<=\d) */ *(?=\w)", "/", value))


def _into_jobs(value: str) -> list[str]:
    """Split a list of jobs. A path may hold spaces, unless a path, an option or a unit follows."""
    ending = r"\s+[/-]|\s+\S+\.(?:service|timer|socket|path)(?![^\s,])|\s*(?:,|\n|$)"
    return re.findall(rf"/[^,\n]*?(?={ending})|[^\s,]+", value)


def _words(
    check: Callable[[str], str],
    *,
    most: int = 1,
    split: Callable[[str], list[str]] = _at_commas_and_spaces,
    is_secret: bool = False,
) -> BeforeValidator:
    """Make the validator of a key that takes up to `most` words, as a YAML list or on one line.

    `check` is a function of `validators.py`. A word that is repeated counts once. A wrong value is
    quoted in the message, unless `is_secret`.
    """

    def validate(node: yaml.Node, info: ValidationInfo) -> Words:
        found = []
        for item in items_of(node):
            words = split(exact_text(item))
            try:
                found += [check(word) for word in words]
            except ValueError as error:
                shown = "the value" if is_secret else repr(display_text(item)[:80])
                cause = f"{shown} is wrong for `{info.field_name}`"
                raise SchemaError(cause, f"Give {error}.", item) from None
        unique = tuple(dict.fromkeys(found))
        if len(unique) > most:
            cure = "Give one value." if most == 1 else f"Give at most {most} values."
            raise SchemaError(f"`{info.field_name}` has {len(unique)} values", cure)
        return unique

    return BeforeValidator(validate)


def _content_values(node: yaml.Node, info: ValidationInfo) -> Mapping[str, yaml.Node]:
    """Return the nodes under `values`, by short name. Only the content can say what they may be."""
    if not isinstance(node, yaml.MappingNode):
        raise SchemaError("`values` is not a mapping", "Indent `name: value` lines under it.")
    count_texts(node, info)
    found = {}
    for key, value in node.value:
        name = re.sub(r"^xccdf_.*?_value_", "", display_text(key)).lower()
        if name in found:
            raise SchemaError(f"`{name[:80]}` comes twice", "Give it once.", key)
        if exact_text(value) not in _BLANKS:
            found[name] = value
    return found


def _checks(node: yaml.Node, info: ValidationInfo) -> Mapping[str, yaml.Node]:
    """Return the node of each check's command, by the check's name.

    A command may hold a secret, and a mistake may turn it into a name. So only valid names are
    quoted.
    """
    if not isinstance(node, yaml.MappingNode):
        cure = "Indent `name: command` lines under it, with no dash."
        raise SchemaError("`checks` is not a mapping", cure)
    if len(node.value) > MOST_CHECKS:
        raise SchemaError(f"there are {len(node.value)} checks", f"Give at most {MOST_CHECKS}.")
    count_texts(node, info)
    found = {}
    for key, value in node.value:
        name = exact_text(key)
        if not _CHECK_NAME.fullmatch(name):
            cure = "Write `name: command`, with a name of up to 60 letters, digits and `_-. `."
            raise SchemaError("this is not the name of a check", cure, key)
        if name in found:
            raise SchemaError(f"the check `{name}` comes twice", "Give each its own name.", key)
        if command(value, info) in _BLANKS:
            raise SchemaError("this check has no command", "Write `name: command`.", key)
        found[name] = value
    return found


def _marking(written: str) -> str:
    if len(written) > _LONGEST_MARKING:
        raise SchemaError("the marking is too long", f"Give up to {_LONGEST_MARKING} characters.")
    return written


class SiteSchema(Section, frozen=True, arbitrary_types_allowed=True):
    """The keys of the site file. `keys.toml` says which rules each of the facts decides."""

    noun: ClassVar[str] = "site file"
    blanks: ClassVar[tuple[str, ...]] = _BLANKS

    format: Format = FORMAT

    log_server: Annotated[Words, _words(validators.server)] = ()
    log_peer: Annotated[Words, _words(validators.peer)] = ()
    # Files, relative to the site file:
    log_ca: Annotated[str, BeforeValidator(exact_text)] = ""
    log_client_cert: Annotated[str, BeforeValidator(exact_text)] = ""
    log_client_key: Annotated[str, BeforeValidator(exact_text)] = ""

    admin_email: Annotated[Words, _words(validators.email)] = ()
    boot_password_hash: Annotated[Words, _words(validators.grub_hash, is_secret=True)] = ()
    boot_user: Annotated[Words, _words(validators.boot_user)] = ()
    tmp_size: Annotated[Words, _words(validators.size, split=_without_spaces)] = ()
    certificate_match: Annotated[Words, _words(validators.match_rule, split=_not_split)] = ()
    sysadm_group: Annotated[Words, _words(validators.account)] = ()
    time_servers: Annotated[Words, _words(validators.host, most=MOST_ITEMS)] = ()
    name_servers: Annotated[Words, _words(validators.address, most=MOST_ITEMS)] = ()
    allowed_accounts: Annotated[Words, _words(validators.account, most=MOST_ITEMS)] = ()
    open_ports: Annotated[Words, _words(validators.port, most=MOST_ITEMS, split=_into_ports)] = ()
    trusted_paths: Annotated[Words, _words(validators.trusted_path, most=MOST_ITEMS)] = ()

    checks: Annotated[Mapping[str, yaml.Node], PlainValidator(_checks)] = {}
    never_run: Annotated[Words, _words(validators.job, most=MOST_ITEMS, split=_into_jobs)] = ()
    fix_anyway: Annotated[Words, _words(validators.rule_name, most=MOST_ITEMS)] = ()
    job_seconds: Annotated[Words, _words(validators.seconds, split=_without_spaces)] = ()

    marking: Annotated[Prose, AfterValidator(_marking)] = ""
    values: Annotated[Mapping[str, yaml.Node], PlainValidator(_content_values)] = {}
    fixes: Annotated[str, BeforeValidator(exact_text)] = ""  # a folder, relative to the site file
    answers: AnswerEntries = ()
