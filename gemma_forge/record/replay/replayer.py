"""Apply events to a host's state, one at a time."""

from collections.abc import Iterable

from gemma_forge.protocol.health import Health
from gemma_forge.record import events
from gemma_forge.record.enums import RunStatus
from gemma_forge.record.events import Recorded
from gemma_forge.record.outcome import verdict_on
from gemma_forge.record.replay import additions, changes, results, selections, timing
from gemma_forge.record.replay.scans import ScanReplayer
from gemma_forge.record.run import Moment, RunState
from gemma_forge.record.state import HostState, LastProbes, Reboot
from gemma_forge.record.timing import Timing

# Each of these adds a point to the run's curve of findings over time.
_ON_THE_CURVE = (
    events.Scanned,
    events.ChangeSaved,
    events.ChangeReverted,
    events.Rebooting,
    events.HarmTraced,
    events.Undone,
)


class Replayer:
    """Keeps `state` up to date with one host's events.

    A live run applies its own events as it writes them, so it sees what a later reader will see.
    """

    def __init__(self, recorded: Iterable[Recorded] = ()) -> None:
        self.state = HostState()
        self._scans = ScanReplayer(self.state)
        for one in recorded:
            self.apply(one)

    def apply(self, recorded: Recorded) -> None:
        event = recorded.event
        if isinstance(event, events.OptionsGiven):
            self._begin(recorded, event)
        run = self.state.runs[recorded.run_id]
        seconds = max((recorded.time - run.latest).total_seconds(), 0)
        run.clock += seconds
        run.latest = recorded.time
        self._apply_to_host(run, event)
        self._apply_to_rules(run, event)
        _apply_to_run(run, event)
        timing.apply(run, event, seconds)
        if isinstance(event, _ON_THE_CURVE) and run.before:
            self._extend_curve(run, event)

    def _begin(self, recorded: Recorded, options: events.OptionsGiven) -> None:
        """Start a run, or resume one."""
        state = self.state
        new = RunState(recorded.run_id, recorded.time, options, recorded.time)
        run = state.runs.setdefault(recorded.run_id, new)
        run.options, run.latest = options, recorded.time
        run.status, run.error, run.reported_seconds = RunStatus.RUNNING, None, None
        run.timing = Timing(earlier_changes=len(run.changes))
        self._scans.begin(run)
        if run.is_undo and state.last_scan:  # an undo begins with no scan of its own
            run.setup = state.last_scan.run.setup
            run.before = run.after = state.findings(run)

    def _apply_to_host(self, run: RunState, event: events.Event) -> None:
        state = self.state
        match event:
            case events.HostIdentified():
                state.host_id, state.host_name = event.host_id, event.host_name
                state.names.add(event.host_name)
                state.cards = event.cards
                if event.asset.full_name and event.asset != state.asset:
                    state.assets.append(event.asset)
            case events.InventoryRead():
                additions.apply_inventory(state, run, event)
            case events.AdditionsAccepted():
                additions.accept_reported(state)
            case events.SiteRead():
                state.site = event
            case events.EvidenceCollected():
                state.review_evidence = event.by_stig_id
            case events.Probed():
                state.last_probes = LastProbes(Health(event.probes), run.latest)
                if event.units_down is not None:
                    state.units_down = event.units_down
            case events.Applied() | events.Undone() | events.HarmTraced():
                state.unscanned = run
            case events.Rebooting():
                state.unscanned = run
                if state.steps[-1:] != [Reboot(run.id)]:
                    state.steps.append(Reboot(run.id))
            case events.Booted():
                results.note_boot(state, event.boot)

    def _apply_to_rules(self, run: RunState, event: events.Event) -> None:
        state = self.state
        match event:
            case events.Surveyed():
                self._scans.expect(event)
            case events.Scanned():
                self._scans.apply(run, event)
            case events.WaiversRead():
                selections.apply_waivers(state, event)
            case events.Recalled():
                selections.apply_recall(state, run, event)
            case events.ObstaclesFound():
                selections.apply_obstacles(state, run, event)
            case events.Rehearsed():
                selections.apply_rehearsal(state, run, event)
            case events.Deferred():
                selections.apply_deferral(state, run, event)
            case events.Escalated():
                selections.apply_escalation(state, run, event)
            case events.PersonAnswered():
                selections.apply_approval(state, run, event)
            case events.ChangeSaved():
                changes.apply_change(state, run, event.change)
            case events.Undone():
                changes.apply_undo(state, run, event)
            case events.HarmTraced():
                changes.apply_traced_harm(state, run.changes[event.change], event)
            case events.RunEnded():
                rules = (state.rules[rule_id] for rule_id in run.selected)
                findings = (rule for rule in rules if rule.selection.was_finding)
                run.outcomes = {rule.id: verdict_on(rule).outcome for rule in findings}

    def _extend_curve(self, run: RunState, event: events.Event) -> None:
        run.after = self.state.findings(run)
        said = f"{event.actor}: {event.kind} ({event.text})"
        revert = said if isinstance(event, events.ChangeReverted | events.HarmTraced) else None
        reboot = said if isinstance(event, events.Rebooting) else None
        run.course.append(Moment(run.clock, run.after.on_host, revert, reboot))


def _apply_to_run(run: RunState, event: events.Event) -> None:
    match event:
        case events.WorkStarted():
            run.models = dict(event.models)
        case events.InstructionsLoaded():
            run.instructions = event.roles
        case events.ModelReplied():
            run.model_calls += 1
            run.prompt_tokens += event.prompt_tokens
            run.completion_tokens += event.completion_tokens
        case events.Note(warning=str(warning)) if warning not in run.warnings:
            run.warnings.append(warning)
        case events.HarmTraced():
            run.lost_at_reboot.setdefault(event.change, set()).update(event.rules)
        case events.ChangeReverted():  # `changes` names only those of a failed reboot
            run.lost_at_reboot |= {n: set(run.changes[n].applied) for n in event.changes}
        case events.CopiesNamed():
            run.copies += event.copies
        case events.TimeSpent():
            run.phases.update(event.seconds)
        case events.RunEnded():
            run.status, run.error, run.reported_seconds = event.status, event.error, event.seconds
