"""Run what a model wrote on the twin, traced as on the host, to see what else it does."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.engine.rehearsal.rehearsal import Baseline, Rehearsal, Scan, take_baseline
from gemma_forge.engine.rehearsal.results import Candidate
from gemma_forge.engine.rehearsal.twin import Twin
from gemma_forge.protocol.fix import BLAMED_LINE, Fix, FixSource
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.changes import RunFix, SideEffect, TakeCheckpoint
from gemma_forge.protocol.messages.twin import HOST_STATE
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.protocol.wording import some
from gemma_forge.record.events import LeftOutFix
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remote.twins import TwinHost

LOOK_SECONDS = 30
_MOST_EFFECTS = 3
_OUTPUT_TOKENS = 100
_SYNTAX_ERROR, _NO_SUCH_COMMAND = 2, 127  # bash's exit statuses
_CANNOT_PARSE = re.compile(f"{BLAMED_LINE.pattern}: (syntax error|unexpected EOF)")
_INSTALLS = re.compile(r"\b(dnf|yum|rpm)\b")
_AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups --no-new-privs"
_ENDS_THE_TWIN = "brings the whole twin down"


@dataclass
class LentTwin:
    """A twin, with what is needed to try fixes on it."""

    twin: Twin
    host: TwinHost
    scan: Scan
    note: Callable[[str], None]
    baseline: Baseline | None  # None until it is needed, since it costs a boot and an exercise

    @property
    def untouched_state(self) -> int:
        return self.baseline.state if self.baseline else HOST_STATE

    async def take_baseline(self) -> Baseline:
        """Return the baseline. If there is none yet, boot the untouched twin and exercise it."""
        self.baseline = self.baseline or await take_baseline(self.twin)
        return self.baseline

    async def rehearsal(self, candidates: Sequence[Candidate]) -> Rehearsal:
        return Rehearsal(self.twin, await self.take_baseline(), candidates, self.scan, self.note)


@dataclass(frozen=True)
class Vetted:
    """How a model's script ended on the twin, and what it did that it may not."""

    status: int
    forbidden: tuple[SideEffect, ...]
    output: str = ""


async def run(lent: LentTwin, fix: Fix, tasks: Sequence[Task]) -> Vetted:
    """Run a script for these rules on the untouched twin, in the sandbox. Its change stays open.

    One that cannot be followed there is refused too.
    """
    twin, rules = lent.host, [task.state for task in tasks]
    request = RunFix(
        fix.script,
        fix.source,
        RuleSpec.of_all(rule.facts.demand for rule in rules),
        twin.settings.fix_seconds,
        guards_uses=any(rule.selection.in_use for rule in rules),
        is_sandboxed=True,
    )
    await twin.start(lent.untouched_state)
    try:
        await twin.ask(TakeCheckpoint())
        done = await twin.ask(request)
    except ConnectionLostError:
        return Vetted(1, (SideEffect(_ENDS_THE_TWIN, is_forbidden=True),))
    except HelperError as error:
        return Vetted(1, (SideEffect(f"cannot be followed ({error.reason})", is_forbidden=True),))
    accepted = rules[0].accepted_for(fix)
    forbidden = (e for e in done.side_effects if e.is_forbidden and e.where not in accepted)
    return Vetted(done.status, tuple(forbidden), done.output)


def refusal(fix: Fix, forbidden: Sequence[SideEffect]) -> LeftOutFix:
    """Leave a script out for these side effects."""
    overreach = overreach_of(forbidden)
    reason = f"on the twin, the {fix.source.label} went beyond its rule: it {overreach}"
    return LeftOutFix(fix.rule_ids, fix.digest, reason, is_ready=fix.is_ready, overreach=overreach)


def is_malformed(fix: Fix, vetted: Vetted) -> bool:
    """Tell whether bash could not run the script, for a reason that the host would have too.

    That is a syntax error, or a missing command in a script that installs no package. Other errors
    may occur only on the twin, since it has no network and no kernel of its own.
    """
    if vetted.status == _SYNTAX_ERROR:
        return bool(_CANNOT_PARSE.search(vetted.output))
    return vetted.status == _NO_SUCH_COMMAND and not _INSTALLS.search(fix.script)


def failure(fix: Fix, vetted: Vetted) -> LeftOutFix:
    """Leave a script out that has ended with an error, with what it said and its side effects."""
    said = text.shorten(text.one_line(vetted.output), _OUTPUT_TOKENS) or "nothing"
    reason = f"on the twin, the script ended with status {vetted.status} (it said: {said})"
    if vetted.forbidden:
        reason += f", and it {overreach_of(vetted.forbidden)}"
    return LeftOutFix(fix.rule_ids, fix.digest, reason, is_ready=False, has_failed=True)


def overreach_of(forbidden: Sequence[SideEffect]) -> str:
    """Word the first few of these side effects."""
    return some([effect.text for effect in forbidden], _MOST_EFFECTS)


async def look(twin: TwinHost, state: int, command: str) -> str:
    """Run any command on a saved state, and return what it printed.

    It runs as `nobody`, since root could print a private file in a form that no screen knows.
    """
    await twin.start(state)
    script = f"cd /; {_AS_NOBODY} bash -c {shlex.quote(command)}"
    try:
        await twin.ask(TakeCheckpoint())
        done = await twin.ask(
            RunFix(script, FixSource.MODEL, seconds=LOOK_SECONDS, hides_secrets=True)
        )
    except ConnectionLostError:
        return f"The command {_ENDS_THE_TWIN}."
    return f"{done.output}\n(exit status {done.status})" if done.status else done.output
