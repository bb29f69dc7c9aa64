"""How a run ended: the object that `remediate --json` prints and the record keeps."""

from enum import StrEnum

from pydantic import BaseModel

from gemma_forge.record.past import PastRun
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.standing import Outcome
from gemma_forge.scap.results import Result, counts
from gemma_forge.settings import Role
from gemma_forge.target.replies import Notice

_UNCHECKED = {
    Result.NOT_CHECKED: "has no automatic check, so a person must review it",
    Result.ERROR: "its check ends with an error on this host, so a person must review it",
    Result.UNKNOWN: "its check gives no answer on this host, so a person must review it",
}


class Mode(StrEnum):
    AGENTS = "agents"
    NO_MODEL = "no-model"


class Status(StrEnum):
    COMPLETE = "complete"
    STOPPED = "stopped"
    FAILED = "failed"


class Tokens(BaseModel):
    prompt: int = 0
    completion: int = 0


class RuleSummary(BaseModel):
    outcome: Outcome
    attempts: int
    reason: str


class Summary(BaseModel):
    run_id: str
    mode: Mode
    status: Status = Status.FAILED
    before: dict[str, int] = {}
    after: dict[str, int] = {}
    seconds: float = 0.0
    models: dict[Role, str] = {}
    model_calls: int = 0
    tokens: Tokens = Tokens()
    rules: dict[str, RuleSummary] = {}
    unchecked: dict[str, str] = {}
    copies: list[Notice] = []
    error: str | None = None

    def model_names(self) -> str:
        return ", ".join(dict.fromkeys(self.models.values()))

    def take_costs(self, past: PastRun) -> None:
        self.seconds, self.model_calls = past.seconds, past.model_calls
        self.tokens = Tokens(prompt=past.prompt_tokens, completion=past.completion_tokens)

    def take_outcomes(self, ledger: Ledger) -> None:
        self.after = counts(ledger.results())
        for rule_id, standing in ledger.standings.items():
            if standing.in_scope and standing.result in _UNCHECKED:
                self.unchecked[rule_id] = _UNCHECKED[standing.result]
            if standing.was_finding:
                outcome, reason = standing.outcome()
                attempts = len(standing.attempts)
                self.rules[rule_id] = RuleSummary(outcome=outcome, attempts=attempts, reason=reason)
