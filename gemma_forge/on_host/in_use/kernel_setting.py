"""The base of the uses that end when a sysctl gets a certain value."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.in_use.use import Harm, Use, UseContext
from gemma_forge.on_host.system import sysctls
from gemma_forge.protocol.messages.in_use import RuleDemand


class KernelSettingUse(Use):
    """A use that ends when any of the sysctls `names` gets `value`. `harm` says what then happens.

    Without evidence of use, a subclass gives no names.
    """

    def __init__(self, context: UseContext, names: Sequence[str], value: str, harm: str) -> None:
        self._context = context
        self._names = names
        self._value = value
        self._harm = harm

    def harm_of_rule(self, rule: RuleDemand) -> str | None:
        asked = {one.name for one in rule.wanted if one.value == self._value}
        return self._harm if asked.intersection(self._names) else None

    def harm_of_script(self, script: str) -> str | None:
        commands = re.sub(r"(?m)^\s*#.*", "", script)
        for name in self._names:
            spelled = "[./]".join(map(re.escape, name.split(".")))
            assigned = rf"""{spelled}\s*=\s*["']?{self._value}\b"""
            echoed = rf"""\b{self._value}["']?\s*(>|\|\s*(sudo )?tee)\s*/proc/sys/{spelled}\b"""
            if re.search(f"{assigned}|{echoed}", commands):
                return self._harm
        return None

    def harms(self) -> Iterator[Harm]:
        if not self._names:
            return
        at_boot = {setting.name: setting.value for setting in self._context.settings_of("sysctl")}
        for name in self._names:
            if sysctls.value(name) == self._value:
                yield Harm(name, self._harm)
            if at_boot.get(name) == self._value:
                yield Harm(f"{name} at the next boot", self._harm)
