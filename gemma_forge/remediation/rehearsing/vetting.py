"""Run what a model wrote on the twin, traced as on the host, to see what else it does."""

import shlex

from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.link import ConnectionLostError, HelperError
from gemma_forge.protocol.messages.changes import RunFix, TakeCheckpoint
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.protocol.wording import some
from gemma_forge.remote.twins import TwinHost

LOOK_SECONDS = 30
_MOST_EFFECTS = 3
_AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups --no-new-privs"
_ENDS_THE_TWIN = "brings the whole twin down"


async def overreach(twin: TwinHost, state: int, fix: Fix, spec: RuleSpec) -> str | None:
    """Run a script on a saved state, and say what it does that a model's script may not.

    The sentence goes on from "the script". One that cannot be followed there is refused too.
    """
    await twin.start(state)
    seconds = twin.settings.fix_seconds
    try:
        await twin.ask(TakeCheckpoint())
        done = await twin.ask(RunFix(fix.script, fix.source, spec, seconds, is_sandboxed=True))
    except ConnectionLostError:
        return _ENDS_THE_TWIN
    except HelperError as error:
        return f"cannot be followed ({error.reason})"
    forbidden = [effect.text for effect in done.side_effects if effect.is_forbidden]
    return some(forbidden, _MOST_EFFECTS) if forbidden else None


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
