"""A host that exists only in memory, for tests of the logic above the target.

A script is a list of words: `pass:RULE`, `fail:RULE`, `harm`, `exit:N`. Whatever depends on how
a real host behaves is tested on the lab instead.
"""

import copy
from pathlib import Path

from gemma_forge.record.store import Record
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.operations import Operations
from gemma_forge.scap.content import Rule
from gemma_forge.scap.results import Result
from gemma_forge.target.host import Completed, Differences
from gemma_forge.target.probes import Health, Probe


class World:
    """Plays the host, the scanner and the prober. `fixes` maps each finding to its vendor fix."""

    def __init__(self, fixes, scope=(), reboot=(), noise=""):
        self.host = self
        self.noise = noise
        self.rules = {
            name: Rule(name, name, name, f"Edit /etc/stig. {noise}", "", {}, fix, name in reboot)
            for name, fix in fixes.items()
        }
        self.state = {"results": dict.fromkeys(fixes, Result.FAIL), "harmed": False, "ran": []}
        self.saved = None
        self.unrestorable = []
        self.events = []
        record = Record(Path("state"), "agents", "world", self.events.append)
        self.ledger = Ledger(self.rules, self.state["results"], scope)
        self.operations = Operations(self.ledger, self, self, record)

    def said(self, kind):
        return [(event.actor, event.text) for event in self.events if event.kind == kind]

    def outcomes(self):
        return {name: standing.outcome()[0] for name, standing in self.ledger.standings.items()}

    async def checkpoint(self):
        assert self.saved is None
        self.saved = copy.deepcopy(self.state)

    async def restore(self):
        self.state, self.saved = self.saved or self.state, None
        return self.unrestorable

    async def release(self):
        self.saved = None

    async def run_fix(self, script):
        assert self.saved is not None
        self.state["ran"].append(script)
        status = 0
        for verb, _, argument in (word.partition(":") for word in script.split()):
            if verb in ("pass", "fail"):
                self.state["results"][argument] = Result(verb)
            self.state["harmed"] |= verb == "harm"
            status = int(argument) if verb == "exit" else status
        return Completed(status, self.noise, "", touched=("/etc/stig",))

    async def inspect(self, what, name):
        return f"{what} {name} {self.noise}"

    async def differences(self):
        return Differences(files=("/etc/stig",))

    def depends_on(self, path):
        return False

    async def scan(self, only=()):
        return {rule.id: self.state["results"][rule.id] for rule in only or self.rules.values()}

    async def why_failing(self, rule):
        return f"the setting is absent {self.noise}"

    async def remember_units(self):
        pass

    async def check(self):
        return Health((Probe("app URL", "HTTP 502" if self.state["harmed"] else None),))


def sound(*names):
    return {name: f"pass:{name}" for name in names}
