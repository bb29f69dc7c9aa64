"""Tell from two scripts' text that a new fix would reverse a kept one.

That happens when a host is hardened to one profile and then to another.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.protocol.messages.undo import Kept

_ASSIGNMENT = re.compile(r"^\s*(\w+)=(?:'([^']*)'|\"([^\"$]*)\")\s*$", re.MULTILINE)
_CONTENT_VALUE = re.compile(r"var_\w+|\w+_(value|text)")
_POLICY = re.compile(r"update-crypto-policies --set \"?([^\s\"]+)")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_PACKAGE = re.compile(r"\b(?:dnf|yum) (install|remove)(?: -\S+)* [\"']?([\w.+-]+)")
_UNIT = re.compile(r"(?:systemctl|SYSTEMCTL_EXEC\") (enable|disable|mask)(?: -\S+)* '?([\w.@-]+)")


@dataclass(frozen=True)
class Clash:
    """A setting that a kept fix has set, and that a new fix would give another value."""

    rule_id: str  # of the kept fix
    run_id: str
    setting: str
    kept: str
    wanted: str

    def __str__(self) -> str:
        kept, wanted = (text.shorten(value, 20) for value in (self.kept, self.wanted))
        return (
            f"it would undo the fix of {self.rule_id} that run {self.run_id} kept, by changing "
            f"{self.setting} from {kept} to {wanted}"
        )


class KeptSettings:
    """The settings that the kept fixes have set.

    They are read from the host's own store, so the fixes of other controllers count too.
    """

    def __init__(self, on_host: Iterable[Kept] = ()) -> None:
        self._settings = {
            name: (value, fix.rule_ids[0], kept.label.run_id)
            for kept in on_host
            for fix in kept.label.fixes
            for name, value in _settings_in(fix.script).items()
        }

    def clash_with(self, script: str) -> Clash | None:
        """Return the first kept setting that the script would change, if any."""
        for name, wanted in _settings_in(script).items():
            value, rule_id, run_id = self._settings.get(name, (wanted, "", ""))
            if value != wanted:
                return Clash(rule_id, run_id, name, value, wanted)
        return None


def _settings_in(script: str) -> Mapping[str, str]:
    """Find the content values, crypto policy, packages and units that a script sets."""
    assigned: dict[str, str] = {}
    for name, single, double in _ASSIGNMENT.findall(script):
        assigned.setdefault(name, single or double)
    found = {}
    for policy in _POLICY.findall(script):
        found["the crypto policy"] = _VARIABLE.sub(lambda m: assigned.get(m[1], m[0]), policy)
    found |= {name: value for name, value in assigned.items() if _CONTENT_VALUE.fullmatch(name)}
    for verb, package in _PACKAGE.findall(script):
        found[f"the package {package}"] = "installed" if verb == "install" else "removed"
    for verb, unit in _UNIT.findall(script):
        found[unit.removesuffix(".service")] = "enabled" if verb == "enable" else "disabled"
    return found
