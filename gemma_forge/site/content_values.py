"""Work out which values of the SCAP content the site file sets, and refuse unusable ones."""

import re
from collections.abc import Collection, Mapping

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.scap.content.names import suggestion
from gemma_forge.scap.content.values import Value
from gemma_forge.site import keys, validators
from gemma_forge.site.site_file import Site, SiteValue

# The content's fixes paste a value into shell and sed unquoted, so its characters are restricted.
_ALWAYS_SAFE = re.compile(r"[\w@%+=:,. -]", re.ASCII)
_NEVER_SAFE = re.compile(r"['`]|\$[({]")
_ACCOUNTS = "allowed_accounts"  # its value also gets the host's own system accounts


def chosen(
    site: Site, known: Mapping[str, Value], system_accounts: Collection[str]
) -> dict[str, SiteValue]:
    """Return each content value that the site sets, by name.

    A value is set under `values`, or follows from a fact such as `log_server`. `known` has the
    content's values. A clash between the two ways, or with the tailoring, raises UsageError.
    """
    found = {}
    for name, given in site.values.items():
        if name not in known:
            cure = suggestion(name, known, "`gemma-forge init` lists those of the profile.")
            raise UsageError(f"{given.place}: the content has no value `{name[:80]}`.", cure)
        found[name] = SiteValue(_checked(known[name], given), given.place)
    for key, words in site.facts.items():
        names = keys.by_name()[key].values if key in keys.by_name() else ()
        for name in (name for name in names if name in known):
            if key == _ACCOUNTS:
                listed = "|".join(map(re.escape, sorted({*words, *system_accounts})))
                value = f"{known[name].in_profile}|^({listed})$"
            else:
                value = (
                    validators.split_server(words[0])[0] if key == "log_server" else ",".join(words)
                )
            if name in found and found[name].value != value:
                raise UsageError(
                    f"{found[name].place}: `{name}` clashes with `{key}`, which sets it too.",
                    "Take one of them out.",
                )
            found[name] = SiteValue(value, site.places[key])
    for name, given in found.items():
        if known[name].tailored not in (None, given.value):
            raise UsageError(
                f"{given.place}: this clashes with FORGE_TAILORING, which sets `{name}` to "
                f"{text.shorten(known[name].tailored or '', 30)!r}.",
                "Take it out of one of the two.",
            )
    return found


def site_parts(site: Site, names: Collection[str]) -> dict[str, str]:
    """Return what the site itself says for those of these values that `chosen` completes."""
    if _ACCOUNTS not in site.facts:
        return {}
    listed = " ".join(sorted(site.facts[_ACCOUNTS]))
    return {name: listed for name in keys.by_name()[_ACCOUNTS].values if name in names}


def _checked(value: Value, given: SiteValue) -> str:
    """Return the value as the content spells it, or refuse one that its fixes could not take."""
    written, options = given.value, value.options
    if written in options.values():
        return written
    for option in (option for option in options.values() if option.lower() == written.lower()):
        return option
    if written in options and not written.isdigit():
        return options[written]
    short = ", ".join(option for option in dict.fromkeys(options.values()) if len(option) < 30)
    cure = f"The content offers: {short}." if short else "Leave it out."
    if value.kind == "number":
        if not re.fullmatch(r"-?[0-9]{1,18}", written):
            raise UsageError(f"{given.place}: `{value.name}` must be a whole number.", cure)
        return str(int(written))
    usual = set("".join(options.values()))
    odd = [c for c in written if not _ALWAYS_SAFE.match(c) and c not in usual]
    if wrong := [*_NEVER_SAFE.findall(written), *odd]:
        said = (
            f"`{value.name}` may not hold {wrong[0]!r}, which the content's fix could run as code"
        )
        raise UsageError(f"{given.place}: {said}.", cure)
    return written
