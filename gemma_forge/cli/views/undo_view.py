"""Print what an undo would do."""

from collections.abc import Mapping

from gemma_forge import text
from gemma_forge.cli.output import row
from gemma_forge.protocol.messages.undo import Effects
from gemma_forge.protocol.wording import some
from gemma_forge.remediation.change import notices
from gemma_forge.remediation.undo import undo_fixes
from gemma_forge.remediation.undo.undo_plan import UndoPlan

_WIDTH = 10


def show(todo: UndoPlan) -> None:
    for going in todo.going:
        name = some(going.rule_ids, 6) or "what the run's reboot changed"
        row("would go", f"{name}: {_summary(going.effects)}.", "green", _WIDTH)
    for label in todo.reapplied:
        names = some([rule_id for fix in label.fixes for rule_id in fix.rule_ids], 12)
        row("run again", f"{names}: their batch can only go whole.", "yellow", _WIDTH)
    _show_by_reason("left over", todo.leftovers)
    _show_by_reason("in doubt", todo.in_doubt)
    for held in todo.held:
        row("would stay", f"{held.name}: {held.conflict}", "red", _WIDTH)
    goes = undo_fixes.describe(todo) if todo.selections else "nothing"
    stays = text.count(len(todo.held_rule_ids), "rule")
    print(text.printable(f"An undo would take back {goes}, and leave {stays} in conflict."))
    print("This was a dry run: nothing was changed.")


def _show_by_reason(label: str, reasons: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(reasons.values()):
        names = [name for name, why in reasons.items() if why == reason]
        row(label, notices.sentence(reason, names, len(names)), "yellow", _WIDTH)


def _summary(effects: Effects) -> str:
    parts = {
        "remove": effects.removes,
        "install": effects.installs,
        "rebuild": effects.rebuilds,
        "set back": effects.runtime,
        "take back its changes to": effects.files,
    }
    said = (f"{verb} {some(names, 4)}" for verb, names in parts.items() if names)
    return "; ".join(said) or "nothing of it is left to take back"
