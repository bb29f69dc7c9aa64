"""Tell before any fix which settings a running program would lack once its files have them.

This asks the readers what `in_force` asks them after a fix: the kernel's running values, and
whether the service runs that reads the files only when it starts.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gemma_forge.on_host.daemons.common.registry import READERS
from gemma_forge.on_host.system import units
from gemma_forge.protocol.messages.forecast import Lag
from gemma_forge.protocol.rule_spec import ExpectedSetting


def find(rules: Mapping[str, Sequence[ExpectedSetting]]) -> dict[str, tuple[Lag, ...]]:
    asked = [wanted for all_wanted in rules.values() for wanted in all_wanted]
    running = {
        program: READERS[program].running_values([w.name for w in asked if w.program == program])
        for program in {wanted.program for wanted in asked}
    }
    found = {}
    for rule_id, all_wanted in rules.items():
        lags = (_lag(wanted, running[wanted.program].get(wanted.name)) for wanted in all_wanted)
        found[rule_id] = tuple(lag for lag in lags if lag)
    return found


def _lag(wanted: ExpectedSetting, running: str | None) -> Lag | None:
    reader = READERS[wanted.program]
    if running is not None and not wanted.accepts(running):
        reason = f"{reader.running_name} has {wanted.name}: {running}"
    elif reader.unit and units.start_time(reader.unit):
        reason = f"{reader.unit} runs, and does not read its files again by itself"
    else:
        return None
    return Lag(wanted.program, wanted.name, reason)
