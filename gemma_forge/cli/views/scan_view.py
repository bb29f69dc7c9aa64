"""Show what `scan` has found, in lines that suit `grep`."""

from collections.abc import Iterator

from gemma_forge import text
from gemma_forge.protocol.results import Result
from gemma_forge.run.scan import ScanReport


def show(found: ScanReport) -> None:
    for line in _lines(found):
        print(text.printable(line))


def _lines(found: ScanReport) -> Iterator[str]:
    """Yield the count, and each open requirement above its rules. A rule stands only once."""
    unshown = {r: _failure(r, found) for r in sorted(found.rules) if found.rules[r] is Result.FAIL}
    unshown |= {r: f"open  {r}  {why}" for r, why in sorted(found.not_in_force.items())}
    if found.requirements:
        yield found.count_sentence
    in_one = {rule.id for one in found.open_requirements for rule in one.rules}
    yield from (line for rule_id, line in unshown.items() if rule_id not in in_one)
    for one in sorted(found.open_requirements, key=lambda one: one.category or ""):
        yield "  ".join(filter(None, (one.label, one.id, one.title, one.reason)))
        yield from (unshown.pop(rule.id) for rule in one.rules if rule.id in unshown)
    for rule_id, error in found.check_errors.items():
        yield f"{found.rules[rule_id]}  {rule_id}  {error.reason}"
    for cure in dict.fromkeys(error.cure for error in found.check_errors.values() if error.lines):
        yield f"cure  {cure}"
    yield ", ".join(f"{number} {name}" for name, number in found.counts.items() if number)


def _failure(rule_id: str, found: ScanReport) -> str:
    """Word a failing rule. DISA's rule ids are only numbers, so the STIG ID stands beside them."""
    also = found.stig_ids.get(rule_id, ()) if rule_id.startswith("SV-") else ()
    return "  ".join(("fail", rule_id, *also))
