"""Tell drift, where the host has got worse, from a requirement that is new or stricter."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from gemma_forge.protocol.messages.inspection import RuleLines
from gemma_forge.protocol.privacy import is_about, is_listed_as_private
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.rule_spec import RuleSpec, words_in
from gemma_forge.record.events import RuleFacts
from gemma_forge.record.rule import RuleState, Worsening
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.scap.content.origin import RuleOrigin
from gemma_forge.scap.content.rule_places import places_of, words_by_place

BAD = (Result.FAIL, Result.ERROR, Result.UNKNOWN)  # a rule that gets one of these has got worse
_CLOSED = (Result.PASS, Result.NOT_APPLICABLE)

Files = Mapping[str, RuleLines]


@dataclass(frozen=True)
class PreviousScan:
    """The host as the previous scan saw it, which a new scan is compared with."""

    time: datetime
    results: Results
    facts: Mapping[str, RuleFacts]
    content_version: str
    files: Files | None  # None if they were not recorded, or a run has written to them since

    def worsening(
        self, rule: RuleState, run_id: str, content_version: str, files: Files
    ) -> Worsening | None:
        """Say how a rule has got worse, if it has. `rule` already has the new scan's result."""
        was = self.results.get(rule.id, Result.NOT_SELECTED)
        hides_a_finding = was is Result.FAIL and rule.result.is_check_error
        if rule.result not in BAD or (was in BAD and not hides_a_finding):
            return None
        if was not in _CLOSED and not hides_a_finding:
            whose = (
                "DISA's benchmark"
                if rule.origin is RuleOrigin.BENCHMARK
                else "the content or the profile"
            )
            return Worsening(run_id, self.time, was, f"it is a new check of {whose}")
        lines = () if self.files is None else changed_lines(rule.facts.demand, self.files, files)
        why = self._what_is_new(rule, was, content_version)
        # If the rule's words have changed, the two scans recorded different lines, so a
        # difference does not show that a file was edited.
        if why and self.facts.get(rule.id, rule.facts).demand.words != rule.facts.demand.words:
            lines = ()
        is_edited = any(diff.lines or diff.old_access != diff.new_access for diff in lines)
        return Worsening(run_id, self.time, was, None if is_edited else why, lines)

    def _what_is_new(self, rule: RuleState, was: Result, content_version: str) -> str | None:
        """Say what is asked of the rule now and was not at the previous scan, if anything."""
        old, new = self.facts.get(rule.id, RuleFacts()), rule.facts
        # What we have added to a value from the host is no new demand.
        asked = {**new.values, **new.site_parts}
        earlier = {**old.values, **new.site_parts, **old.site_parts}
        for name in sorted(earlier.keys() & asked.keys()):
            if earlier[name] != asked[name]:
                return f"{name} was {earlier[name][:60]}, and is now {asked[name][:60]}"
        if rule.not_in_force:
            same = _in_force_parts(old.demand) == _in_force_parts(new.demand)
            return None if same else "more is now asked of its program, or by the site file"
        is_new_content = (
            content_version != self.content_version and rule.origin is RuleOrigin.CONTENT
        )
        if old.check_digest and new.check_digest and not new.site_parts:  # a digest covers values
            if old.check_digest != new.check_digest:
                return "its check has changed"
            is_new_content &= was is Result.NOT_APPLICABLE  # no digest tells where a rule applies
        if is_new_content:
            return f"the content was {self.content_version}, and is now {content_version}"
        return None


def watched(facts: Iterable[RuleFacts]) -> dict[str, list[str]]:
    """Map each path that these rules concern to the words whose lines a scan must record."""
    return words_by_place(one.demand for one in facts)


def _in_force_parts(spec: RuleSpec) -> object:
    """Return the parts of a rule's spec that decide whether its setting is in force."""
    return spec.wanted, spec.inputs, spec.placeholder


def changed_lines(spec: RuleSpec, old: Files, new: Files) -> tuple[FileDiff, ...]:
    """Return diffs of the changed lines that concern a rule.

    They are the lines that name the rule's setting or, if none has changed, those with any of the
    rule's words.
    """
    places = places_of(spec)
    moved = (p for p in {*old, *new} if p.startswith(places) and old.get(p) != new.get(p))
    pairs = {path: (old.get(path), new.get(path)) for path in sorted(moved)}
    names = {word for wanted in spec.wanted for word in words_in(wanted.word)}
    return tuple(_diffs(pairs, names, with_access=False)) or tuple(
        _diffs(pairs, spec.words, with_access=spec.sets_access)
    )


def _is_private(path: str, file: RuleLines) -> bool:
    return file.is_partial or is_listed_as_private(path, file.access)


def _diffs(
    pairs: Mapping[str, tuple[RuleLines | None, RuleLines | None]],
    words: Collection[str],
    *,
    with_access: bool,
) -> Iterator[FileDiff]:
    """Compare the old and new version of each file, by its lines with one of these words."""

    def own(path: str, file: RuleLines | None, *, is_private: bool) -> Sequence[str]:
        lines = file.lines if file else ()
        if is_private:
            return [line for line in lines if is_about(path, line, words)]
        return [line for line in lines if not set(words_in(line)).isdisjoint(words)]

    for path, (old, new) in pairs.items():
        # If either version is private, both are cut down, since the other may hold more lines.
        is_private = any(file and _is_private(path, file) for file in (old, new))
        before, after = (own(path, file, is_private=is_private) for file in (old, new))
        diff = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
        lines = tuple(line for line in diff if line[0] != "@")
        was, now = (file.access if file else None for file in (old, new))
        if lines or (with_access and was != now):
            yield FileDiff(path=path, old_access=was, new_access=now, lines=lines)
