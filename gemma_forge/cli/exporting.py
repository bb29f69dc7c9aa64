"""`export` and `save-fix`."""

import tempfile
from pathlib import Path

from gemma_forge import text
from gemma_forge.cli.choices import Export
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.output import say, warn
from gemma_forge.errors import UsageError
from gemma_forge.export import evidence, rollout
from gemma_forge.history import account, reading
from gemma_forge.remediation import role_program
from gemma_forge.scap.names import is_spelled_out
from gemma_forge.site import file as site_file
from gemma_forge.site import own_fixes, waivers


def export(
    run_id: str | None, form: Export, output: Path, stig: Path | None, merge: Path | None
) -> None:
    if merge and form not in (Export.CKL, Export.CKLB, Export.POAM):
        raise UsageError(
            "A checklist is merged only into a checklist or a POA&M.", "Leave --merge out."
        )
    settings = checked_settings()
    run = reading.find(settings.state_dir, run_id)
    if output.resolve() in (path.resolve() for path in settings.state_dir.glob("runs.sqlite*")):
        raise UsageError(f"{output} is the record itself.", "Name another file.")
    is_assessed = form not in (Export.ANSIBLE, Export.ARF)
    newer = waivers.read(settings.waivers) if settings.waivers and is_assessed else None
    state, named = account.of_host(run, newer, warn), run_id and run.id
    answers = site_file.read(settings.site).answers if settings.site and is_assessed else None
    request = evidence.Request(state, settings.state_dir, named, output, stig, merge, say, answers)
    try:
        if form is Export.ANSIBLE:
            written = rollout.write(state, named, role_program.archive(), output, say)
            changes = text.count(written, "change")
            say(f"{changes}. To start: ansible-playbook -i INVENTORY {output / rollout.PLAYBOOK}")
        elif form is Export.ARF:
            _replace(output, evidence.arf(request))
        elif form is Export.POAM:
            _replace(output, evidence.plan_of_action(request))
        else:
            _replace(output, evidence.filled_checklist(request, as_json=form is Export.CKLB))
    except OSError as error:
        raise UsageError(
            f"{output} cannot be written: {error.strerror}.",
            "Name a path in a folder that exists and that you can write.",
        ) from error
    source = f"run {named}" if named and not is_assessed else "all its runs"
    say(f"Wrote {output} for {state.host_name or run.target}, from {source}.")


def save_fix(rule: str, run_id: str | None) -> None:
    settings = checked_settings()
    if not (folder := site_file.read(settings.site).fixes_folder):
        cure = "Set FORGE_SITE to a site file whose `fixes` names a folder."
        raise UsageError("There is no folder for the site's fixes.", cure)
    run = reading.find(settings.state_dir, run_id)
    state = reading.state_of_host(run)
    kept = {
        rule_id: (change.proved.get(rule_id, change.run_id), fix.script)
        for change in state.changes()
        for fix in state.fixes_in_place(change)
        for rule_id in fix.rule_ids
        if (change.script or rule_id in change.proved) and change.worked_for(rule_id)
    }
    if not (named := [rule_id for rule_id in kept if is_spelled_out(rule_id, [rule])]):
        raise UsageError(
            f"No script of the Worker's for {text.shorten(rule, 40)} is on that host.",
            f"These rules have one: {text.some(list(kept), 12) or 'none'}.",
        )
    proved_in, script = kept[named[0]]
    path = own_fixes.save(folder, named[0], script, proved_in)
    say(f"Wrote {path}. Review it, and delete its first line.")


def _replace(path: Path, data: bytes) -> None:
    """Whole or not at all. Only its owner can read a new file: it lists the host's weak points."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as aside:
        (draft := Path(aside, "draft")).write_bytes(data)
        draft.chmod(path.stat().st_mode if path.exists() else 0o600)
        draft.replace(path)
