"""The role's host in memory, with a twin that is another such host.

Scripts have more words here: `break:JOB` (that job then fails), `fleeting:RULE` (the rule fails
after a boot) and `fetch:RULE` (the rule fails, but only on the host, since a twin has no network).
"""

import copy
import json
from dataclasses import replace

from gemma_forge.on_host.role.request import Next, Verb
from gemma_forge.protocol import codec
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.messages import changes, session, twin
from gemma_forge.protocol.workloads import Workload, WorkloadKind
from tests.support.role_host import SECRET, RoleHost

FAILS = Fault("ends with status 1", quote=SECRET)


def arguments_of(verb, scripts):
    words = (word.partition(":") for word in " ".join(scripts).split())
    return [argument for own, _, argument in words if own == verb]


class TwinnedHost(RoleHost):
    """`twins` has the scripts that have run on each twin, and `said` each rehearsal's message."""

    def __init__(self, failing=(), passing=()):
        super().__init__(failing, passing)
        self.workloads = [Workload(0, "dump", WorkloadKind.JOB)]
        self.no_twin = self.no_boot = None
        self.twins, self.said = [], []
        self.has_twin = False
        self._states, self._inside = [], RoleHost()

    async def take(self, verb, step=0, **variables):
        return await super().take(verb, step, **{"rehearsal": True} | variables)

    async def roll_out(self, step=0, **variables):
        """Take a step as the role's tasks do, with a rehearsal if the helper asks for one."""
        answer = await self.take(Verb.APPLY, step, **variables)
        if answer.next is Next.REHEARSE:
            self.said.append((await self.take(Verb.REHEARSE, step, **variables)).message)
            assert not self.has_twin
            answer = await self.take(Verb.APPLY, step, **variables)
        if answer.next is not Next.NOTHING:
            assert answer.next is Next.JUDGE_CHANGE
            await self.take(Verb.KEEP, step, **variables)
        return answer.message

    async def ask(self, request):
        handler = {
            twin.StartTwin: self._start,
            twin.StopTwin: self._stop,
            twin.BootTwin: self._boot,
            twin.SaveTwin: self._save,
            twin.ForgetTwinState: lambda _: None,
            twin.FindWorkloads: lambda _: tuple(self.workloads),
            twin.ExerciseWorkloads: self._exercise,
            twin.LookForOutage: lambda _: (),
        }.get(type(request))
        if not handler and not isinstance(request, twin.AskTwin):
            return await super().ask(request)
        self.asked.append(request)
        return handler(request) if handler else await self._pass_on(request)

    def _run_fix(self, request):
        self.state.results |= dict.fromkeys(arguments_of("fetch", [request.script]), "fail")
        return super()._run_fix(request)

    def _start(self, _):
        assert self.saved is None
        self.has_twin, self._states = True, [copy.deepcopy(self.state)]
        self.twins.append([])
        return self.no_twin

    def _stop(self, _):
        self.has_twin = False

    def _boot(self, request):
        state = copy.deepcopy(self._states[request.state])
        state.results |= dict.fromkeys(arguments_of("fleeting", state.ran), "fail")
        self._inside.state, self._inside.saved = state, None
        return self.no_boot

    def _save(self, _):
        self._states.append(copy.deepcopy(self._inside.state))
        return len(self._states) - 1

    def _exercise(self, request):
        broken = arguments_of("break", self._inside.state.ran)
        asked = (one for one in self.workloads if one.number in request.numbers)
        return tuple(replace(one, fault=FAILS) for one in asked if one.name in broken)

    async def _pass_on(self, asked):
        kind = getattr(session, asked.name, None) or getattr(changes, asked.name)
        request = codec.from_json(kind, json.loads(asked.fields))
        if isinstance(request, session.RunCommands) and "fix.sh" in request.inputs:
            self.twins[-1].append(script := request.inputs["fix.sh"].decode())
            await self._inside.ask(changes.TakeCheckpoint())
            await self._inside.ask(changes.RunFix(script, FixSource.VENDOR))
            await self._inside.ask(changes.KeepChange([]))
            reply = (session.Completed(0, SECRET),)
        else:
            reply = await self._inside.ask(request)
        return json.dumps(codec.encode(request.reply_type(), reply))
