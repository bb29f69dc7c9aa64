"""Describe a host's proposals for people, and find the one that `--proposal` names."""

from pathlib import Path

from pydantic import BaseModel

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.record import reading
from gemma_forge.record.change import Change
from gemma_forge.record.state import HostState
from gemma_forge.remote.diffs import FileDiff

_LISTED = "`gemma-forge proposals` lists them, each with its command."


class ProposalSummary(BaseModel, frozen=True):
    """A proposal as the terminal, the report and the JSON show it."""

    id: str | None  # None after `rehearse`, which records nothing
    rules: list[str]
    conflict: str  # why the usual fix cannot be used
    summary: str
    usual_fix: str | None  # the ready fix that runs after the Worker's part
    script: str
    side_effects: list[str]
    diffs: list[FileDiff]
    evidence: str
    command: str | None

    @classmethod
    def of(cls, change: Change, *, is_recorded: bool = True) -> "ProposalSummary":
        proposal, script = change.proposal, change.script
        assert proposal
        assert script
        return cls(
            id=change.name if is_recorded else None,
            rules=list(change.rule_ids),
            conflict=proposal.conflict,
            summary=script.summary,
            usual_fix=proposal.usual_fix,
            script=proposal.script,
            side_effects=[effect.text for effect in proposal.side_effects],
            diffs=list(proposal.diffs),
            evidence=proposal.evidence,
            command=change.command_to_apply if is_recorded else None,
        )


def waiting(state: HostState) -> list[ProposalSummary]:
    """List the host's proposals that wait for a person, each once."""
    changes = {change.key: change for rule in state.rules.values() if (change := rule.proposed)}
    return [ProposalSummary.of(change) for change in changes.values()]


def find(state_dir: Path, name: str) -> Change:
    """Return the change that holds the named proposal, on whichever host of the record."""
    name = name.strip().lower()
    runs = (run for run in reading.all_runs(state_dir) if run.id == name.partition("/")[0])
    for run in runs:
        if change := reading.state_of_host(run).proposal_named(name):
            return change
    raise UsageError(f"There is no proposal {text.shorten(name, 40)!r} in {state_dir}.", _LISTED)


def check_host(state: HostState, name: str) -> None:
    """Refuse a proposal that was made for another host."""
    if not state.proposal_named(name):
        raise UsageError(
            f"The proposal {name} is for another host than {state.host_name}.",
            "Check FORGE_TARGET. Nothing was changed.",
        )
