"""A host that exists only in memory, for tests of the logic above the target.

A script is a list of words: `pass:RULE`, `fail:RULE`, `harm` (the app is down), `mine` (harm that
only the full probes see), `cut`, `exit:N`. What depends on a real host is tested on the lab.
"""

import copy
from pathlib import Path

from gemma_forge.errors import HostNeedsPersonError
from gemma_forge.record.store import Record
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.scope import Scope
from gemma_forge.scap.content import Rule
from gemma_forge.scap.results import Result
from gemma_forge.target.channel import ConnectionLostError
from gemma_forge.target.diffs import FileDiff
from gemma_forge.target.probes import Health, Probe
from gemma_forge.target.replies import Completed, Differences, Kept


class World:
    """Plays the host, the scanner and the prober. `fixes` maps each finding to its vendor fix."""

    def __init__(self, fixes, scope=(), reboot=(), noise=""):
        self.host = self
        self.noise = noise
        self.rules = {
            name: Rule(name, name, name, f"Edit /etc/stig. {noise}", "", {}, fix, name in reboot)
            for name, fix in fixes.items()
        }
        self.state = {"results": dict.fromkeys(fixes, Result.FAIL), "ran": []}
        self.state |= {"harmed": False, "mined": False}
        self.saved = None
        self.boot = "first"
        self.on_host = []
        self.unrestorable = []
        self.untold = []
        self.events = []
        record = Record(Path("state"), self.events.append)
        record.begin("agents", "world")
        self.ledger = Ledger(self.rules, self.state["results"], Scope(scope))
        self.operations = Operations(self.ledger, self, self, record)

    def said(self, kind):
        return [(event.actor, event.text) for event in self.events if event.kind == kind]

    def outcomes(self):
        return {name: standing.outcome()[0] for name, standing in self.ledger.standings.items()}

    async def checkpoint(self):
        assert self.saved is None
        self.saved = copy.deepcopy(self.state)

    async def restore_when_reachable(self, say):
        self.state, self.saved = self.saved or self.state, None
        if self.unrestorable:
            raise HostNeedsPersonError(f"Still different: {self.unrestorable}", "Look.")

    async def keep(self, label):
        self.saved = None
        self.on_host.append(Kept(name=str(len(self.on_host)), label=label, paths=()))

    async def kept(self):
        return self.on_host

    async def notices(self):
        return self.untold

    async def forget_notices(self):
        self.untold = []

    async def load_configuration(self, paths):
        pass

    async def run_fix(self, script, vendors=False):
        assert self.saved is not None
        self.state["ran"].append(script)
        status = 0
        for verb, _, argument in (word.partition(":") for word in script.split()):
            if verb in ("pass", "fail"):
                self.state["results"][argument] = Result(verb)
            if verb == "cut":
                raise ConnectionLostError("world")
            self.state["harmed"] |= verb == "harm"
            self.state["mined"] |= verb == "mine"
            status = int(argument) if verb == "exit" else status
        return Completed(status, self.noise, "", touched=("/etc/stig",))

    async def inspect(self, what, name):
        return f"{what} {name} {self.noise}"

    async def differences(self):
        return Differences(files=("/etc/stig",))

    async def diffs(self, paths):
        lines = ("@@ -0,0 +1 @@", f"+{self.state['ran'][-1]} {self.noise[:200]}")
        return [FileDiff(path=paths[0], old_access=None, new_access="-rw------- 0:0", lines=lines)]

    def depends_on(self, path):
        return False

    async def scan(self, only=()):
        return {rule.id: self.state["results"][rule.id] for rule in only or self.rules.values()}

    async def scan_as_evidence(self):
        return await self.scan(), b"<arf/>"

    async def why_failing(self, rule):
        return f"the setting is absent {self.noise}"

    async def remember(self):
        pass

    async def check(self):
        app = Probe("app URL", "HTTP 502" if self.state["harmed"] else None)
        return Health((app, Probe("next boot", "fstab" if self.state["mined"] else None)))

    async def app_stopped_answering(self):
        return self.state["harmed"]


def sound(*names):
    return {name: f"pass:{name}" for name in names}
