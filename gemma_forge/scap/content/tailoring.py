"""A site's XCCDF tailoring file."""

from dataclasses import dataclass
from pathlib import Path

from lxml import etree

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.scap import files
from gemma_forge.scap.scanning.results import parse_xml, short_id


@dataclass(frozen=True)
class Tailoring:
    data: bytes
    profile: str  # with the base profile's id, oscap would silently ignore the tailoring
    changes: str

    def is_named(self, name: str) -> bool:
        return is_named(self.profile, name)

    @classmethod
    def read(cls, path: Path, wanted: str | None) -> "Tailoring":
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
    return name in (profile, profile.split("_profile_")[-1])


def values_set_by(data: bytes) -> set[str]:
    choices = parse_xml(data).iter("{*}set-value", "{*}refine-value") if data else ()
    return {choice.get("idref", "").split("_value_", 1)[-1] for choice in choices}


def may_leave_out(data: bytes, rule_id: str) -> bool:
    """Whether it turns that rule off, or a group, which may hold it."""
    choices = parse_xml(data).iter("{*}select") if data else ()
    off = [one.get("idref", "") for one in choices if one.get("selected") in ("false", "0")]
    return any(short_id(name) == rule_id or "_rule_" not in name for name in off)


def changes_in(profile: etree._Element) -> str:
    def chosen(*values: str) -> str:
        ids = [e.get("idref", "") for e in profile.iter("{*}select") if e.get("selected") in values]
        groups = sum("_group_" in name and "_rule_" not in name for name in ids)
        return f"{text.count(len(ids) - groups, 'rule')} and {text.count(groups, 'group')}"

    values = len([*profile.iter("{*}set-value", "{*}refine-value")])
    return (
        f"turns {chosen('false', '0')} off and {chosen('true', '1')} on, "
        f"and sets {text.count(values, 'value')}"
    )
