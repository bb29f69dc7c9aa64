"""Read a site's XCCDF tailoring file, which turns a profile's rules on or off and sets values."""

from dataclasses import dataclass
from pathlib import Path

from lxml import etree

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.scap import files
from gemma_forge.scap.scanning.results import parse_xml, short_id


@dataclass(frozen=True)
class Tailoring:
    """A tailoring file and the one profile in it with which to scan."""

    data: bytes
    profile: str  # its own id. Given the base profile's, oscap silently ignores the tailoring.
    changes: str  # what `changes_in` says of it

    def is_named(self, name: str) -> bool:
        return is_named(self.profile, name)

    @classmethod
    def read(cls, path: Path, wanted: str | None) -> "Tailoring":
        """Read the file. `wanted` chooses the profile if it has several."""
        cure = "Set FORGE_TAILORING to a file that autotailor or SCAP Workbench wrote."
        data = next(files.unpacked(path, cure), ("", b""))[1]
        profiles = {p.get("id", ""): p for p in files.parse(data, path, cure).iter("{*}Profile")}
        named = [i for i in profiles if is_named(i, wanted)] or [*profiles]
        if len(named) != 1:
            raise UsageError(
                f"{path} holds {text.count(len(profiles), 'profile')}: {', '.join(profiles)}",
                "Use a tailoring file with one profile, or name one of them in FORGE_PROFILE.",
            )
        return cls(data, named[0], changes_in(profiles[named[0]]))


def is_named(profile: str, name: str | None) -> bool:
    """Tell whether `name` is the profile's full id or its short one, such as `stig`."""
    return name in (profile, profile.split("_profile_")[-1])


def base_profile(data: bytes, profile: str) -> str:
    """Return the short name of the content's profile that a tailored one extends, or its own."""
    own = parse_xml(data).iter("{*}Profile") if data else ()
    extended = (one.get("extends") for one in own if is_named(one.get("id", ""), profile))
    return (next(extended, None) or profile).split("_profile_")[-1]


def values_set_by(data: bytes) -> set[str]:
    """Return the names of the values that a tailoring sets or selects."""
    choices = parse_xml(data).iter("{*}set-value", "{*}refine-value") if data else ()
    return {choice.get("idref", "").split("_value_", 1)[-1] for choice in choices}


def may_leave_out(data: bytes, rule_id: str) -> bool:
    """Tell whether a tailoring turns this rule off, or any group, which might hold it."""
    choices = parse_xml(data).iter("{*}select") if data else ()
    off = [one.get("idref", "") for one in choices if one.get("selected") in ("false", "0")]
    return any(short_id(name) == rule_id or "_rule_" not in name for name in off)


def changes_in(profile: etree._Element) -> str:
    """Describe what a tailored profile changes, as the end of a sentence."""

    def chosen(*values: str) -> str:
        ids = [e.get("idref", "") for e in profile.iter("{*}select") if e.get("selected") in values]
        groups = sum("_group_" in name and "_rule_" not in name for name in ids)
        return f"{text.count(len(ids) - groups, 'rule')} and {text.count(groups, 'group')}"

    values = len([*profile.iter("{*}set-value", "{*}refine-value")])
    return (
        f"turns {chosen('false', '0')} off and {chosen('true', '1')} on, "
        f"and sets {text.count(values, 'value')}"
    )
