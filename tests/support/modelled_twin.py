"""A model of a twin, for testing the rehearsal's procedure. It answers the keeper's requests.

A state is the list of the scripts that have run. A script is a list of words:

- `pass:RULE` and `fail:RULE` set a rule's result. `untilboot:RULE` passes it until the next boot.
- `break:WORKLOAD` breaks a workload. `half:WORKLOAD` does so only if another script has it too.
- `noboot` keeps the twin from booting. `crash` ends it while the script runs, `reboot` just after.

Other words do nothing. A workload whose name begins with `port` is a port, and any other is a job.
"""

import json
from dataclasses import replace

from gemma_forge.protocol import codec
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.link import HelperError, Router
from gemma_forge.protocol.messages import changes, session
from gemma_forge.protocol.messages import twin as messages
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.workloads import Workload, WorkloadKind

BROKEN = Fault("ends with status 1", quote="Permission denied")
NO_BOOT = messages.NoTwin("the twin does not boot", "Mend what its log shows", "Freezing.")
_MOST_BOOTS = 2000


async def scan(link, rule_ids):
    """Scan through a link to the helper inside the twin."""
    done = await link.ask(session.RunCommands([["oscap", rule_id] for rule_id in rule_ids], 60))
    return {rule_id: Result(one.output) for rule_id, one in zip(rule_ids, done, strict=True)}


class ModelledTwin:
    """`results` returns the host's results as they are now."""

    def __init__(self, results, workloads=("job", "port")):
        self.workloads = list(workloads)
        self.uncovered = set()  # these fail on the untouched twin
        self.flaky = {}  # by workload, an iterator that tells whether each attempt fails
        self.accidents = []  # each entry is a script, and ends the twin in one run of it
        self.lack = None  # the reason why no twin can be made
        self.starts, self.boots, self.is_started = 0, 0, False
        self._results = results
        self._states = []
        self._ran = None  # None while no twin is running
        self._ran_before_boot = 0
        self._is_spent = False  # jobs or a checkpoint have changed it
        self.router = Router(
            [
                messages.StartTwin.answered_by(self._start),
                messages.StopTwin.answered_by(self._stop),
                messages.BootTwin.answered_by(self._boot),
                messages.SaveTwin.answered_by(self._save),
                messages.ForgetTwinState.answered_by(self._forget),
                messages.FindWorkloads.answered_by(self._find),
                messages.ExerciseWorkloads.answered_by(self._exercise),
                messages.LookForOutage.answered_by(self._outage),
                messages.AskTwin.answered_by(self._pass_on),
            ]
        )
        self._inside = Router(
            [
                session.RunCommands.answered_by(self._run_commands),
                session.ClaimHost.answered_by(self._claim),
                changes.TakeCheckpoint.answered_by(self._checkpoint),
                changes.RunFix.answered_by(self._run_fix),
                changes.ReadDifferences.answered_by(lambda _: changes.Differences()),
            ]
        )

    async def ask(self, request):
        return self.router.answer(request)

    def _start(self, _):
        self.starts += 1
        self.is_started, self._states = not self.lack, [()]
        return self.lack

    def _stop(self, _):
        self.is_started, self._ran = False, None

    def _boot(self, request):
        self.boots += 1
        assert self.is_started
        assert self.boots < _MOST_BOOTS, "The rehearsal does not end."
        self._ran, self._is_spent = list(self._states[request.state]), False
        self._ran_before_boot = len(self._ran)
        if "noboot" in self._words():
            self._ran = None
            return NO_BOOT
        return None

    def _save(self, _):
        self._expect_running()
        assert not self._is_spent, "A twin must boot anew before it is saved."
        self._states.append(tuple(self._ran))
        return len(self._states) - 1

    def _forget(self, request):
        self._states[request.state] = None  # so that a later boot of it fails the test

    def _find(self, _):
        self._is_spent = True
        found = map(self._workload, range(len(self.workloads)))
        return tuple(replace(w, fault=BROKEN) if w.name in self.uncovered else w for w in found)

    def _exercise(self, request):
        assert not self._is_spent, "A twin must boot anew before it is exercised."
        self._is_spent = True
        return self._failing(map(self._workload, request.numbers))

    def _outage(self, request):
        asked = map(self._workload, request.numbers)
        if request.when_idle:
            self._expect_running()
        return self._failing(one for one in asked if one.kind is WorkloadKind.PORT)

    def _workload(self, number):
        name = self.workloads[number]
        kind = WorkloadKind.PORT if name.startswith("port") else WorkloadKind.JOB
        return Workload(number, name, kind)

    def _failing(self, workloads):
        return tuple(replace(one, fault=BROKEN) for one in workloads if self._fails(one.name))

    def _fails(self, name):
        assert name not in self.uncovered, "An uncovered workload is not run again."
        if self._ran is None or (name in self.flaky and next(self.flaky[name])):
            return True
        words = self._words()
        return f"break:{name}" in words or words.count(f"half:{name}") > 1

    def _pass_on(self, request):
        self._expect_running()
        kind = self._inside.request_type(request.name)
        reply = self._inside.answer(codec.from_json(kind, json.loads(request.fields)))
        return json.dumps(codec.encode(kind.reply_type(), reply))

    def _run_commands(self, request):
        if "fix.sh" in request.inputs:
            self._run(request.inputs["fix.sh"].decode())
            return (session.Completed(0, ""),)
        results = self._results_now()
        return tuple(session.Completed(0, results[rule].value) for _, rule in request.argvs)

    def _claim(self, _):
        return session.ClaimAnswer(session.Access.MINE, "twin", change_open=False, watched=False)

    def _checkpoint(self, _):
        self._is_spent = True

    def _run_fix(self, request):
        self._run(request.script)
        written = changes.FileVersion("-rw-r--r-- 0:0", f"{request.script}\n")
        changed = changes.ChangedFile("/etc/stig", None, written)
        return changes.FixResult(0, "", changed_files=(changed,))

    def _run(self, script):
        self._ran.append(script)
        if script in self.accidents:
            self.accidents.remove(script)
            self._ran = None
        if "crash" in script.split():
            self._ran = None
        self._expect_running()
        if "reboot" in script.split():
            self._ran = None

    def _results_now(self):
        results = dict(self._results())
        for place, script in enumerate(self._ran):
            for verb, _, rule in (word.partition(":") for word in script.split()):
                if verb in ("pass", "fail"):
                    results[rule] = Result(verb)
                if verb == "untilboot" and place >= self._ran_before_boot:
                    results[rule] = Result.PASS
        return results

    def _words(self):
        return " ".join(self._ran).split()

    def _expect_running(self):
        if self._ran is None:
            raise HelperError("world", "no twin is running")
