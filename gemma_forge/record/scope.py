"""Select the rules that a run may fix. Its scans cover the whole profile whatever is selected."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gemma_forge.errors import UsageError
from gemma_forge.scap.content.names import matches, suggestion
from gemma_forge.scap.content.rules import Rule


@dataclass(frozen=True)
class Scope:
    """The flags that narrow a run. With none, it may fix every rule of the profile."""

    rules: Sequence[str] = ()
    stig_ids: Sequence[str] = ()
    severities: Sequence[str] = ()
    excluded: Sequence[str] = ()  # rule ids, STIG IDs or V-numbers
    drifted: bool = False  # only those that have got worse on the host

    @property
    def is_whole_profile(self) -> bool:
        return not any(vars(self).values())

    def holds(self, rule_id: str, other_names: Sequence[str], severity: str) -> bool:
        """Tell whether the flags select this rule. The caller applies `drifted`."""
        named = matches(rule_id, self.rules) or any(matches(i, self.stig_ids) for i in other_names)
        return (
            (named or not (self.rules or self.stig_ids))
            and (severity in self.severities or not self.severities)
            and not any(matches(name, self.excluded) for name in (rule_id, *other_names))
        )

    def resuming(self, earlier: "Scope") -> "Scope":
        """Return the scope of a resumed run.

        Flags that are given again replace the earlier ones, except that exclusions add up.
        """
        named = self if self.rules or self.stig_ids else earlier
        excluded = tuple(dict.fromkeys((*earlier.excluded, *self.excluded)))
        severities, drifted = self.severities or earlier.severities, self.drifted or earlier.drifted
        return Scope(named.rules, named.stig_ids, severities, excluded, drifted)

    def check(self, profile: Collection[Rule]) -> None:
        """Raise UsageError if a STIG ID or an exclusion matches nothing, or no rule is left."""
        stig_ids = [stig_id for rule in profile for stig_id in rule.other_names]
        check_names("--stig-id", self.stig_ids, stig_ids)
        check_names("--exclude", self.excluded, [*(rule.id for rule in profile), *stig_ids])
        if not any(self.holds(rule.id, rule.other_names, rule.severity) for rule in profile):
            raise UsageError(f"No rule of the profile is left by {self}.", "Select more.")

    def __str__(self) -> str:
        flags = ("--rule", "--stig-id", "--severity", "--exclude")
        given = zip(flags, (self.rules, self.stig_ids, self.severities, self.excluded), strict=True)
        said = [f"{flag} {value}" for flag, values in given for value in values]
        if self.drifted:
            said.append("--drifted")
        return " ".join(said)


def check_names(flag: str, patterns: Sequence[str], known: Collection[str]) -> None:
    """Raise UsageError if one of a flag's patterns matches none of the known names."""
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in known):
            raise UsageError(
                f"{flag} {pattern!r} matches no rule of the profile.", suggestion(pattern, known)
            )
