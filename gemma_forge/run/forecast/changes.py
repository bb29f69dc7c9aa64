"""Name each change of a plan, and put together what is known of its effects."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby

from gemma_forge.protocol.expectations import RPM
from gemma_forge.remediation.planning.order import Order
from gemma_forge.remediation.planning.plan import PlannedRule
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.run.forecast.model import ChangeForecast
from gemma_forge.run.forecast.preview import Preview

_MOST_SUBJECTS = 3


def described(
    steps: Sequence[PlannedRule], worklist: Worklist, preview: Preview, unproven: Collection[str]
) -> list[ChangeForecast]:
    """Describe the changes in their order. All `steps` have a script."""
    found = []
    for number, grouped in groupby(steps, lambda step: step.change or 0):
        own, effects = list(grouped), preview.effects.get(number)
        # A twin reaches no repository on the network, so a package may not have come there.
        unseen = (step.rule for step in own if step.rule in unproven or not effects)
        wanted = [w for r in unseen for w in worklist[r].rule.spec.wanted if w.program == RPM]
        seen = [*effects.installed, *effects.removed] if effects else []
        found.append(
            ChangeForecast(
                number=number,
                name=name_of(own, worklist.order),
                effects=effects,
                to_install=[w.name for w in wanted if w.value and w.name not in seen],
                to_remove=[w.name for w in wanted if not w.value and w.name not in seen],
            )
        )
    return found


def name_of(steps: Sequence[PlannedRule], order: Order) -> str:
    """Name a change by its one rule's title, or by the subjects that most of its rules have."""
    if len(steps) == 1:
        return steps[0].title
    counted = Counter(order.subject_of(step.rule) for step in steps)
    subjects = [name for name, _ in counted.most_common() if name][:_MOST_SUBJECTS]
    if len(subjects) < len(counted):
        subjects.append("other settings" if subjects else "various settings")
    *first, last = subjects
    name = f"{', '.join(first)} and {last}" if first else last
    return name[0].upper() + name[1:]
