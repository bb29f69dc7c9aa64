"""Judge the settings that programs use differently after a fix against its rule's scope."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from gemma_forge.on_host.daemons import accounts
from gemma_forge.on_host.daemons.accounts import Accounts
from gemma_forge.on_host.daemons.common.reader import Line, Setting, places_of
from gemma_forge.on_host.daemons.common.readings import Reading
from gemma_forge.on_host.daemons.common.registry import READERS
from gemma_forge.on_host.inspection.in_force import described
from gemma_forge.on_host.side_effects.effect import Effect, EffectKind, quoted
from gemma_forge.on_host.side_effects.rule_scope import RuleScope
from gemma_forge.protocol.rule_spec import ExpectedSetting, is_within, words_in

SettingChange = tuple[
    str, "Setting | None", "Setting | None"
]  # a program's setting, before and after


def changes(before: Mapping[str, Reading], after: Mapping[str, Reading]) -> Iterator[SettingChange]:
    """Yield each setting that differs between two readings.

    A program that no longer answers is left out, since the probes report that.
    """
    for program in before:
        sides = before[program].settings, after[program].settings
        if sides[0] is None or sides[1] is None or sides[0] is sides[1]:
            continue
        old, new = ({s.key: s for s in side or () if s.is_read} for side in sides)
        for key in {**old, **new}:
            was, now = old.get(key), new.get(key)
            if not (was and now and was.value.lower() == now.value.lower()):
                yield program, was, now


class SettingsJudge:
    """Finds the side effects among the settings that one fix has changed."""

    def __init__(
        self,
        scope: RuleScope,
        is_sites_own: Callable[[str], bool],
        after: Mapping[str, Reading],
        *,
        by_model: bool,
        moved_packages: bool,
    ) -> None:
        self._scope = scope
        self._is_sites_own = is_sites_own
        self._after = after
        self._by_model = by_model
        self._moved_packages = moved_packages
        self._wanted = {(w.program, w.name.lower()) for w in scope.spec.wanted}

    def effects(self, found: Sequence[SettingChange]) -> Iterator[Effect]:
        """Yield the side effects.

        A line that makes an expected setting may bring other new settings too, unless they grant
        access or are errors.
        """
        own = {now.line for p, _, now in found if now and (p, now.key[0]) in self._wanted}
        in_the_way = {was.line for p, was, _ in found if was and (p, was.key[0]) in self._wanted}
        for program, was, now in found:
            if was and not now and self._is_exception(program, was, in_the_way):
                continue
            if now and not was and now.line in own and not (now.grants or now.is_error):
                continue
            if effect := self._effect(program, was, now):
                yield effect

    def _is_exception(self, program: str, was: Setting, in_the_way: Collection[Line]) -> bool:
        """Tell whether a lost setting only kept an expected one from holding."""
        if was.topic not in READERS[program].exceptions:
            return False
        if not was.subjects:
            return was.line in in_the_way
        expected = (one for one in self._scope.spec.wanted if one.program == program)
        words = {one.word.replace("-", "_") for one in expected}
        return all(subject.replace("-", "_") in words for subject in was.subjects)

    def _effect(self, program: str, was: Setting | None, now: Setting | None) -> Effect | None:
        setting = was or now
        assert setting
        places = places_of([setting.line])
        if setting.is_error:
            said = f"makes each login print an error {setting.scope}, at {setting.line.where}"
            return now and Effect(EffectKind.LOSS, said, setting.line.where, places)
        if was and self._lifts_restriction(program, was, now):
            said = f"{_sentence(program, was, now)}, and so lifts a restriction of the site's"
            return Effect(EffectKind.LOSS, said, setting.line.where, places)
        if any(s and self._scope.prescribes(s.line.path) for s in (was, now)):
            return None
        if program == Accounts.program:
            kind = self._of_account(was, now)
        elif setting.grants:
            kind = self._of_grant(program, was, now)
        else:
            kind = self._of_setting(program, was, now)
        return kind and Effect(
            kind, _sentence(program, was, now), setting.line.where or program, places
        )

    def _lifts_restriction(self, program: str, was: Setting, now: Setting | None) -> bool:
        """Tell whether someone whom the site held to a stricter setting is now held to less.

        A rule may ask for the laxer value everywhere, but only a person may widen that access.
        """
        if not (was.scope and was.line.path) or was.grants or was.is_implied:
            return False
        for_all = (s for s in self._after[program].settings or () if s.key == (was.key[0], ""))
        instead = now or next((setting for setting in for_all if setting.is_read), None)
        if instead and instead.value.lower() == was.value.lower():
            return False
        expected = (
            one
            for one in self._scope.spec.wanted
            if (one.program, one.name.lower()) == (program, was.key[0])
        )
        denials = READERS[program].denials
        is_denial = denials and re.fullmatch(denials, f"{was.name} {was.value}", re.IGNORECASE)
        is_lower = instead and any(_is_stricter(was.value, instead.value, e) for e in expected)
        return bool(is_denial or is_lower) and self._is_sites_own(was.line.path)

    def _of_account(self, was: Setting | None, now: Setting | None) -> EffectKind | None:
        """Judge a change to an account or a group. None means that it is no side effect."""
        if now and (now.grants and (not was or now.value == accounts.NO_PASSWORD)):
            is_for_a_package = (now.topic, now.subjects) != (accounts.MEMBERSHIP, ("wheel",))
            return None if self._moved_packages and is_for_a_package else EffectKind.WIDENING
        if not was or (self._moved_packages and not now):
            return None  # it comes or goes with its account or its package
        is_asked = not self._by_model or any(map(self._scope.names, ("usermod", "chage")))
        return None if is_asked and was.topic != accounts.ACCOUNT else EffectKind.LOSS

    def _of_grant(
        self, program: str, was: Setting | None, now: Setting | None
    ) -> EffectKind | None:
        """Judge a change to a setting that gives someone access."""
        if now and now.is_usable:
            is_asked = (program, now.key[0]) in self._wanted and now.value == "on"
            return None if is_asked else EffectKind.WIDENING
        if not was or not was.is_usable:
            return None
        if was.name in READERS[program].forbiddable:
            return None if (program, was.key[0]) in self._wanted else EffectKind.OUT_OF_SCOPE
        return EffectKind.LOSS

    def _of_setting(
        self, program: str, was: Setting | None, now: Setting | None
    ) -> EffectKind | None:
        """Judge a change to an ordinary setting."""
        scope, setting = self._scope, was or now
        assert setting
        if (program, setting.key[0]) in self._wanted or scope.names(setting.name):
            return None
        if not was:
            is_in_scope = program in scope.programs and scope.names_any_word_of(described(setting))
            return None if is_in_scope or self._moved_packages else EffectKind.OUT_OF_SCOPE
        if now:
            old, new = (set(words_in(s.value)) for s in (was, now))
            if old != new and (old <= new or scope.names(" ".join(old - new))):
                return (
                    None
                    if new <= old or scope.names_any_word_of(" ".join(new - old))
                    else EffectKind.OUT_OF_SCOPE
                )
        if self._moved_packages and not scope.covers(was.line.path):
            return EffectKind.NOTE
        return (
            EffectKind.LOSS
            if was.line.path and self._is_sites_own(was.line.path)
            else EffectKind.OUT_OF_SCOPE
        )


def _is_stricter(value: str, other: str, expected: ExpectedSetting) -> bool:
    """Tell whether a number that the rule accepts lies further within its limit than another."""
    if not (value.isdigit() and other.isdigit() and expected.accepts(value)):
        return False
    limits = (one for clause in expected.bounds for one in clause if one[1] == expected.value)
    return any(is_within(value, (((operation, other),),)) for operation, _ in limits)


def _sentence(program: str, was: Setting | None, now: Setting | None) -> str:
    """Describe a change, in words that follow "the fix"."""
    whose = "" if program == Accounts.program else f" in {program}"
    if was and now:
        origin = f", set by {quoted(was.line)}" if was.line.path else ""
        name = f"{was.name} {was.scope}".strip()
        return f"changes {name}{whose} from {was.value} to {now.value}{origin}"
    if was:
        name = f"{was.name} {was.scope}".strip()
        return f"takes away {name}{whose}" + (f": {quoted(was.line)}" if was.line.path else "")
    assert now
    return f"adds {described(now)}{whose} ({now.line.where})"
