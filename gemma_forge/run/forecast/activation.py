"""Tell which fixes of a plan will wait for a reboot, or for the restart of a service.

A run decides that with the readers of `on_host/daemons`, and so does this. Where the twin proved
a fix, the readers' answer there counts. Otherwise the host says which settings its running programs
lack, and the plan's scripts tell whether they load them. The content's own `reboot` flag is set for
many fixes that need none, so it only marks a fix as unknown where no reader knows the rule.
"""

from collections.abc import Collection, Sequence

from gemma_forge.on_host.daemons.common.reader import Reader
from gemma_forge.on_host.daemons.common.registry import DAEMONS, READERS
from gemma_forge.protocol.messages.forecast import FindLags, Lag
from gemma_forge.protocol.messages.inspection import SettingStatus
from gemma_forge.remediation.planning.plan import PlannedRule
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remote.host import Host
from gemma_forge.run.forecast.model import Activation, Waiting
from gemma_forge.run.forecast.preview import Preview
from gemma_forge.scap.content.rules import Rule

_ONLY_A_HINT = "the content says that it may need a reboot, and only the scanner can tell"
# The run itself reloads these before it probes a change.
_RELOADED = {r.program for one in DAEMONS if one.is_reloaded_before_probes for r in one.readers}


async def waiting(
    steps: Sequence[PlannedRule],
    worklist: Worklist,
    host: Host,
    preview: Preview,
    unproven: Collection[str],
) -> list[Waiting]:
    """List the fixes that will not be in force at the run's end. All `steps` have a script."""
    rules = [worklist[step.rule].rule for step in steps]
    lags = await host.ask(FindLags({r.id: r.spec.wanted for r in rules if r.spec.wanted}))
    lines = [_commands(step.script or "") for step in steps]
    found = []
    for place, rule in enumerate(rules):
        on_twin = preview.enforcement if rule.id not in unproven else None
        own = lags.get(rule.id, ())
        if on_twin is not None:  # it cannot speak for a service that runs only on the host
            own = tuple(x for x in own if READERS[x.program].unit not in ("", *preview.running))
        seen = (on_twin or {}).get(rule.id)
        if seen and seen.force is SettingStatus.NEEDS_RESTART:
            readers = [READERS[wanted.program] for wanted in rule.spec.wanted]
            found.append(_needing(rule, readers, seen.reason, is_seen=True))
        elif unloaded := [lag for lag in own if not _is_loaded(lag, lines[place])]:
            later_lines = [line for script in lines[place + 1 :] for line in script]
            found.append(_expected(rule, unloaded, later_lines))
        elif rule.id in unproven and rule.fix_needs_reboot and not rule.spec.wanted:
            found.append(Waiting(rule=rule.id, needs=Activation.UNKNOWN, reason=_ONLY_A_HINT))
    return found


def _commands(script: str) -> list[str]:
    return [line for line in script.splitlines() if not line.lstrip().startswith("#")]


def _is_loaded(lag: Lag, lines: Sequence[str]) -> bool:
    """Tell whether the run, or one of these lines of its scripts, has the program load it."""
    reader = READERS[lag.program]
    return lag.program in _RELOADED or any(reader.is_loaded_by(line, lag.name) for line in lines)


def _expected(rule: Rule, unloaded: Sequence[Lag], later_lines: Sequence[str]) -> Waiting:
    """Say what a fix needs that does not load its settings itself.

    It is unknown if a later fix has a line that would, since that line may run only on a condition.
    """
    lasting = [lag for lag in unloaded if not _is_loaded(lag, later_lines)]
    lag = (lasting or unloaded)[0]
    waits = _needing(rule, [READERS[lag.program]], lag.reason, is_seen=False)
    if lasting:
        return waits
    reason = f"{lag.reason}; a later fix may load the setting"
    return waits.model_copy(update={"needs": Activation.UNKNOWN, "reason": reason})


def _needing(rule: Rule, readers: Sequence[Reader], reason: str, *, is_seen: bool) -> Waiting:
    """Name the service whose restart is enough. A setting of no service needs a reboot."""
    service = next((reader.unit for reader in readers if reader.unit), None)
    needs = Activation.RESTART if service else Activation.REBOOT
    return Waiting(rule=rule.id, needs=needs, service=service, reason=reason, is_seen=is_seen)
