"""Print the answer of `blame`."""

from gemma_forge import text
from gemma_forge.protocol.wording import some
from gemma_forge.remediation.blame.search import Finding
from gemma_forge.run.blame import Blame

_LISTED_RULES = 12
_NO_CULPRIT = {
    Finding.NOTHING_KEPT: "No run has kept a fix on this host, so there is none to blame.",
    Finding.ALREADY_SUCCEEDS: (
        "The command succeeds on the twin with every fix in place, so no fix is blamed. If it "
        "fails on the host, check that it fails there as root, and after a restart of its service."
    ),
    Finding.STILL_FAILS: (
        "The command still fails on the twin after the undo of every fix, so no fix is blamed. "
        "Check its spelling, and that it needs no network, no device and no more than the site "
        "file's `job_seconds`."
    ),
    Finding.UNSTEADY: (
        "The command both failed and succeeded on twins with the same fixes, so no fix is blamed. "
        "Give one that ends the same way each time, such as one that waits for its service."
    ),
}


def show(blame: Blame) -> None:
    lines = _culprits(blame) if blame.status is Finding.FOUND else _no_culprit(blame)
    if blame.boots:
        cost = f"{text.count(blame.boots, 'boot')} of the twin and {blame.seconds:.0f} s"
        lines += ["", f"This took {cost}. Nothing on the host was changed."]
    print(text.printable("\n".join(lines)))


def _culprits(blame: Blame) -> list[str]:
    lines = [f"With every fix in place, the command fails. {blame.failure}"]
    lines.append(f"It succeeds after the undo of {text.count(len(blame.rules), 'rule')}:")
    lines += [f"  {rule_id}" for rule_id in blame.rules]
    if not blame.is_fewest:
        lines.append("None of these can stay. A smaller set of other fixes may also do.")
    lines += ["", "Run this, and then restart the services that the command uses:", *blame.undo]
    lines += ["", "Add this to the waiver file (FORGE_WAIVERS), or the next run fixes them again."]
    lines += ["Put in your own reason, approver and date.", (blame.waivers or "").rstrip()]
    return lines


def _no_culprit(blame: Blame) -> list[str]:
    lines = [_NO_CULPRIT[blame.status]]
    if blame.failure:
        lines.append(blame.failure)
    if blame.not_cleared:
        lines += ["", "The twin cannot show or undo these fixes, so one may still be the cause:"]
    for reason in dict.fromkeys(blame.not_cleared.values()):
        rule_ids = [rule_id for rule_id, why in blame.not_cleared.items() if why == reason]
        lines.append(f"  {some(rule_ids, _LISTED_RULES)}: {reason}")
    return lines
