"""Render a saved plan as the page that a change board reads."""

from gemma_forge.record import coverage
from gemma_forge.reports import templating
from gemma_forge.run.forecast import overview
from gemma_forge.run.forecast.model import Activation, Waiting
from gemma_forge.run.saved_plan import SavedPlan


def render(plan: SavedPlan, file_name: str) -> str:
    """Return the page. `file_name` is that of the plan's JSON file."""
    waiting = sorted(plan.forecast.waiting, key=lambda one: list(Activation).index(one.needs))
    by_need: dict[str, list[Waiting]] = {}
    for one in waiting:
        by_need.setdefault(overview.need_of(one), []).append(one)
    left_out = plan.rehearsal.left_out if plan.rehearsal else {}
    return templating.render(
        "plan",
        plan.marking,
        plan=plan,
        command=plan.command_to_apply(file_name),
        answers=overview.answers(plan),
        steps={step.rule: step for step in plan.steps},
        waiting={one.rule: one for one in waiting},
        waiting_by_need=by_need,
        left_out=coverage.by_reason((r, why) for r, reasons in left_out.items() for why in reasons),
        outline_of=overview.outline_of,
        need_of=overview.need_of,
    )
