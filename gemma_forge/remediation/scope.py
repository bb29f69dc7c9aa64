"""Which rules a run may fix. Scans cover the whole profile whatever this says."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gemma_forge.errors import UsageError
from gemma_forge.remediation.order import matches
from gemma_forge.scap.content import Rule


@dataclass(frozen=True)
class Scope:
    rules: Sequence[str] = ()
    stig_ids: Sequence[str] = ()
    severities: Sequence[str] = ()
    excluded: Sequence[str] = ()  # rule ids or STIG IDs

    @classmethod
    def recorded(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{name: options.get(name, ()) for name in cls.__dataclass_fields__})

    @property
    def is_whole_profile(self) -> bool:
        return not any(vars(self).values())

    def holds(self, rule_id: str, stig_ids: Sequence[str], severity: str) -> bool:
        named = matches(rule_id, self.rules) or any(matches(i, self.stig_ids) for i in stig_ids)
        return (
            (named or not (self.rules or self.stig_ids))
            and (severity in self.severities or not self.severities)
            and not any(matches(name, self.excluded) for name in (rule_id, *stig_ids))
        )

    def resuming(self, earlier: "Scope") -> "Scope":
        """What is given now replaces what was given then, but no exclusion ends."""
        named = self if self.rules or self.stig_ids else earlier
        excluded = tuple(dict.fromkeys((*earlier.excluded, *self.excluded)))
        return Scope(named.rules, named.stig_ids, self.severities or earlier.severities, excluded)

    def check(self, profile: Collection[Rule]) -> None:
        stig_ids = [stig_id for rule in profile for stig_id in rule.stig_ids]
        check_names("--stig-id", self.stig_ids, stig_ids)
        check_names("--exclude", self.excluded, [*(rule.id for rule in profile), *stig_ids])
        if not any(self.holds(rule.id, rule.stig_ids, rule.severity) for rule in profile):
            raise UsageError(f"No rule of the profile is left by {self}.", "Select more.")

    def __str__(self) -> str:
        flags = ("--rule", "--stig-id", "--severity", "--exclude")
        given = zip(flags, vars(self).values(), strict=True)
        return " ".join(f"{flag} {value}" for flag, values in given for value in values)


def check_names(flag: str, patterns: Sequence[str], known: Collection[str]) -> None:
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in known):
            raise UsageError(
                f"{flag} {pattern!r} matches no rule of the profile.", suggestion(pattern, known)
            )


def suggestion(typed: str, known: Iterable[str]) -> str:
    spelled = {name.lower(): name for name in known}
    near = [spelled[name] for name in difflib.get_close_matches(typed.lower()[:200], spelled, n=3)]
    return f"Did you mean {' or '.join(near)}?" if near else "`gemma-forge scan` lists the ids."
