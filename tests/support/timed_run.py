"""A run whose events come at chosen times, replayed as the record would."""

from datetime import UTC, datetime, timedelta

from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.change import Change, ChangeEvidence, Script, State
from gemma_forge.record.enums import Actor, Mode
from gemma_forge.record.replay.replayer import Replayer


class TimedRun:
    """It begins after its first scan, which has failed so many rules."""

    def __init__(self, findings, scan_seconds=20, **options):
        self.rules = [f"rule_{number}" for number in range(findings)]
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self._replayer = Replayer()
        self.state = self._replayer.state
        self.options = events.OptionsGiven(**{"mode": Mode.NO_MODEL, "rehearsal": True} | options)
        self.begin(scan_seconds, self.rules)
        self.run = self.state.runs["run"]

    def begin(self, scan_seconds, failing):
        self.add(self.options)
        self.add(events.HostIdentified(host_id="one", host_name="web1"))
        self.add(events.Surveyed(rules=dict.fromkeys(self.rules, events.RuleFacts())))
        results = dict.fromkeys(self.rules, Result.PASS) | dict.fromkeys(failing, Result.FAIL)
        self.add(events.Scanned(results=results), scan_seconds)

    def add(self, event, after=0):
        self.now += timedelta(seconds=after)
        self._replayer.apply(events.Recorded(0, "run", self.now, event))

    def rehearse(self, ready, seconds=90):
        self.add(events.WorkStarted(models={}))
        passed = {rule: ["digest"] for rule in ready}
        found = events.Rehearsed(workloads=(), passed=passed, left_out=(), not_rehearsed={})
        self.add(found, seconds)

    def turn(self, seconds, actor=Actor.ARCHITECT):
        self.add(events.ModelAsked(actor=actor))
        tokens = {"prompt_tokens": 1, "cached_tokens": 0, "completion_tokens": 1}
        self.add(events.ModelReplied(reasoning="", calls=(), error=None, **tokens), seconds)

    def change(self, rules, seconds, *, works=True, script=None):
        results = dict.fromkeys(rules, Result.PASS if works else Result.FAIL)
        change = Change(
            *(len(self.run.changes) + 1, tuple(rules), "", script and Script(script, ""), "run"),
            evidence=ChangeEvidence(results=results),
            state=State.KEPT if works else State.REVERTED,
        )
        self.add(events.Selected(rules=rules, plan=""))
        self.add(events.ChangeSaved(change=change), seconds)
