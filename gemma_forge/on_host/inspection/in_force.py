"""Tell whether each program really uses the setting that a rule expects of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from gemma_forge.on_host.daemons.common.reader import Setting, places_of
from gemma_forge.on_host.daemons.common.readings import Reading
from gemma_forge.on_host.daemons.common.registry import READERS
from gemma_forge.protocol.messages.inspection import Enforcement, PendingReload, SettingStatus
from gemma_forge.protocol.rule_spec import ExpectedSetting


def judge(
    rules: Mapping[str, Sequence[ExpectedSetting]],
    readings: Mapping[str, Reading],
    unloaded: Collection[PendingReload],
) -> dict[str, Enforcement]:
    """Return by rule the worst status among its settings.

    `unloaded` lists settings that were changed under a running daemon. They count only while that
    same process still runs. A rule about which no reader can tell anything is left out.
    """
    instances = {program: READERS[program].instance() for program, _, _ in unloaded}
    waiting = {(program, name) for program, name, one in unloaded if instances[program] == one}
    asked = [wanted for all_wanted in rules.values() for wanted in all_wanted]
    running = {
        program: READERS[program].running_values([w.name for w in asked if w.program == program])
        for program in {wanted.program for wanted in asked}
    }
    found = {}
    for rule_id, all_wanted in rules.items():
        each = (
            _enforcement(w, readings[w.program].settings, running[w.program].get(w.name), waiting)
            for w in all_wanted
        )
        if known := [one for one in each if one]:
            found[rule_id] = min(known, key=lambda one: list(SettingStatus).index(one.force))
    return found


def _enforcement(
    wanted: ExpectedSetting,
    settings: Iterable[Setting] | None,
    running: str | None,
    waiting: Collection[tuple[str, str]],
) -> Enforcement | None:
    """Judge one setting by the program's files, and by its `running` value if that is known."""
    if settings is None:
        return None
    program, name = wanted.program, wanted.name.lower()
    named = [setting for setting in settings if setting.key[0] == name]
    used = [setting for setting in named if setting.is_read]
    wrong = [setting for setting in used if not wanted.accepts(setting.value)]
    right = [setting for setting in named if wanted.accepts(setting.value)]
    if wrong or (right and not used):
        return _overridden(wanted, wrong, right)
    if not used and wanted.is_required:
        return Enforcement(SettingStatus.OVERRIDDEN, f"{program} lacks the site's {wanted.name}")
    if not used and wanted.value is not None:
        return None
    if running is not None and not wanted.accepts(running):
        return Enforcement(
            SettingStatus.NEEDS_RESTART, f"the running kernel has {wanted.name}: {running}"
        )
    if (program, name) in waiting:
        reader = READERS[program].unit or program
        return Enforcement(
            SettingStatus.NEEDS_RESTART, f"{reader} has not read the new {wanted.name} yet"
        )
    return Enforcement(
        SettingStatus.IN_FORCE, told(program, used[0]) if used else f"{program} has no {name}"
    )


def _overridden(
    wanted: ExpectedSetting, wrong: Sequence[Setting], right: Sequence[Setting]
) -> Enforcement:
    """Tell which line sets a wrong value, and why a line with the right one does not count."""
    said = [told(wanted.program, setting) for setting in wrong[:1]]
    lines = [setting.line for setting in wrong[:1]]
    unread = [setting for setting in right if not setting.is_read]
    narrow = [setting for setting in right if setting.scope]
    if unread:
        said.append(f"{wanted.program} never reads {unread[0].line.where}")
        lines.append(unread[0].line)
    elif wrong and not wrong[0].line.path and narrow:
        said.append(f"{narrow[0].line.where} holds only {narrow[0].scope}")
        lines.append(narrow[0].line)
    return Enforcement(SettingStatus.OVERRIDDEN, ", and ".join(said), places_of(lines))


def described(setting: Setting) -> str:
    """Return a setting's name and value, and where it applies."""
    what = f"{setting.name}: {setting.value}" if setting.value else setting.name
    return f"{what} {setting.scope}".strip()


def told(program: str, setting: Setting) -> str:
    """Say in a sentence which value a program has, and from which line."""
    origin = f"from {setting.line.where}" if setting.line.path else "by default"
    return f"{program} has {described(setting)}, {origin}"
