"""Follow a run from stage to stage and from step to step, and time them."""

from gemma_forge.record import events
from gemma_forge.record.enums import Activity
from gemma_forge.record.run import RunState
from gemma_forge.record.timing import Stage

_STEPS = (
    events.Scanned,
    events.WorkStarted,
    events.Rehearsed,
    events.ModelAsked,
    events.ModelReplied,
    events.Selected,
    events.Deferred,
    events.Applied,
    events.Checked,
    events.ChangeKept,
    events.ChangeReverted,
    events.Rebooting,
    events.Booted,
    events.WorkStopped,
)


def apply(run: RunState, event: events.Event, seconds: float) -> None:
    """Apply an event that came so many seconds after the run's previous one."""
    timing = run.timing
    timing.seconds[timing.stage] += seconds
    timing.step_seconds += seconds
    match event:
        case events.Selected():
            timing.in_hand = event.rules
        case events.Booted() | events.Scanned():
            timing.has_booted_since_scan = isinstance(event, events.Booted)
        case events.Deferred():
            timing.deferrals += 1
        case events.ModelReplied():
            timing.turns += 1
            timing.turn_seconds += timing.step_seconds
    timing.stage = _stage_after(run, event)
    if isinstance(event, _STEPS) or (isinstance(event, events.Note) and event.begins):
        timing.step, timing.step_seconds = event, 0.0


def _stage_after(run: RunState, event: events.Event) -> Stage:
    """Return the stage after the event. A rehearsal alone ends with a scan of its twin."""
    options = run.options
    match run.timing.stage, event:
        case _, events.WorkStopped():
            return Stage.ENDING
        case Stage.CONNECTING, events.HostIdentified():
            return Stage.FIRST_SCAN
        case Stage.FIRST_SCAN, events.Scanned():
            return Stage.SETTING_UP
        case Stage.REHEARSAL, events.Scanned() if run.timing.is_scanning:
            return Stage.SETTING_UP
        case Stage.SETTING_UP, events.WorkStarted():
            return Stage.REHEARSAL if options.rehearsal and not options.dry_run else Stage.WORK
        case Stage.SETTING_UP, events.Note(begins=Activity.REHEARSAL):
            return Stage.REHEARSAL
        case Stage.REHEARSAL, events.Note(begins=Activity.FIXES) if options.dry_run:
            return Stage.PREVIEW
        case Stage.REHEARSAL, events.Rehearsed() if not options.dry_run:
            return Stage.WORK
        case Stage.REHEARSAL, events.ModelAsked() | events.Rebooting():  # there was none to do
            return Stage.WORK
    return run.timing.stage
