"""Carry out `export`, `verify` and `save-fix`."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gemma_forge import text
from gemma_forge.cli import writing
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.flags.choices import Export
from gemma_forge.cli.output import say, show_error, warn
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.export import ckl, cklb, evidence, package, rollout, verification, xccdf
from gemma_forge.export.evidence import ExportRequest
from gemma_forge.export.poam import poam_file
from gemma_forge.export.poam.plan_of_action import Poam
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.wording import some
from gemma_forge.record import fleet, reading, waiver_matching
from gemma_forge.record.reading import StoredRun
from gemma_forge.remote import helper_archive
from gemma_forge.reports import report_page
from gemma_forge.run import standing
from gemma_forge.scap.content import manual
from gemma_forge.scap.content.benchmark import Benchmark
from gemma_forge.scap.content.names import is_spelled_out
from gemma_forge.site import own_fixes, site_file, waivers

_SUFFIXES = {Export.CKL: ".ckl", Export.CKLB: ".cklb", Export.XCCDF: ".xml", Export.PACKAGE: ".zip"}


@dataclass(frozen=True)
class ExportOptions:
    """The flags that `export` was given."""

    form: Export
    output: Path
    run_id: str | None
    stig: Path | None
    merge: Path | None
    key: Path | None
    is_fleet: bool

    @property
    def is_assessed(self) -> bool:
        """Tell whether the format gives each requirement a status."""
        return self.form not in (Export.ANSIBLE, Export.ARF)

    def check(self) -> None:
        """Refuse flags that do not go together."""
        if self.merge and not self.is_assessed:
            raise UsageError(
                "A checklist is merged only into a checklist, a POA&M or a package.",
                "Leave --merge out.",
            )
        if self.key and self.form is not Export.PACKAGE:
            raise UsageError(
                "Only a package is signed.", "Use --format package, or leave --sign out."
            )
        if self.is_fleet and (self.run_id or self.merge or not self.is_assessed):
            raise UsageError(
                "--fleet makes checklists, packages or one POA&M, for all hosts.",
                "Choose one of those formats, and name no run and no file to merge.",
            )
        if self.form is Export.POAM and self.output.suffix.lower() not in poam_file.SUFFIXES:
            raise UsageError(
                "A POA&M is XLSX, XLSM or CSV.", "End the output's name in .xlsx, .xlsm or .csv."
            )


class Exporter:
    """Writes one export, for one host or for the fleet. It reads all its input first."""

    def __init__(self, options: ExportOptions) -> None:
        options.check()
        self._options, self._settings = options, (settings := checked_settings())
        self._run = reading.find(settings.state_dir, options.run_id)
        writing.refuse_the_record(options.output, settings.state_dir)
        is_assessed = options.is_assessed
        waiver_file = None if options.form is Export.ARF else settings.waivers
        self._waivers = waivers.read(waiver_file) if waiver_file else None
        self._site = site_file.read(None if options.form is Export.ARF else settings.site)
        self._stig = manual.read(options.stig) if options.stig and is_assessed else None
        if options.form in _SUFFIXES:
            if not (self._stig or options.is_fleet):  # a missing manual may be the lesser obstacle
                evidence.refuse_other_standard(reading.state_of_host(self._run))
            evidence.required_manual(self._stig)
        self._hosts = fleet.hosts(settings.state_dir)
        if any(waiver.hosts for waiver in self._waivers or ()):
            rows = standing.of_each_host(settings.state_dir, self._hosts, None, self._site)
            names = [{*row.standing.host_names, row.name} for row in rows]
            for warning in waiver_matching.unmatched_hosts(self._waivers or (), names):
                warn(warning)
        departed = fleet.departed_names(self._hosts) if options.is_fleet else set()
        self._poam = Poam(self._stig, departed)

    def one_host(self) -> None:
        options, run = self._options, self._run
        name = next(host.name for host in self._hosts if any(r.id == run.id for r in host.runs))
        self._export(name, run, options.output, say)
        self._write_poam()
        source = f"run {run.id}" if options.run_id and not options.is_assessed else "all its runs"
        say(f"Wrote {options.output} for {name}, from {source}.")

    def fleet(self) -> None:
        """Export every current host. One that cannot be exported does not stop the others."""
        options, failed = self._options, []
        current = {host.name: host.runs for host in self._hosts if host.is_current}
        if not current:
            raise UsageError("Every host of the record is retired.", "Name a run to export one.")
        if options.form is not Export.POAM:
            with writing.reporting_faults(options.output):
                options.output.mkdir(0o700, exist_ok=True)
        for name, runs in current.items():
            stem = re.sub(r"[^\w.-]+", "_", name).strip("_.")[:200]
            output = options.output / f"{stem}{_SUFFIXES.get(options.form)}"
            try:
                self._export(name, reading.latest(runs), output, _about(name))
            except ForgeError as error:
                show_error(ForgeError(f"{name}: {error.cause}", error.cure))
                failed.append(name)
        if done := len(current) - len(failed):
            self._write_poam()
            say(f"Wrote {options.output} for {text.count(done, 'host')}.")
        if failed:
            raise ForgeError(f"Not exported: {some(failed, 10)}.", "The errors above say why.")

    def _export(self, name: str, run: StoredRun, output: Path, tell: Callable[[str], None]) -> None:
        options, settings, stig = self._options, self._settings, self._stig
        state = reading.state_with_waivers(
            run, self._waivers, lambda words: tell(f"Warning: {words}")
        )
        state, named = reading.with_site(state, self._site), options.run_id and run.id
        request = ExportRequest(state, settings.state_dir, named, output, stig, options.merge, tell)
        if options.form is Export.ANSIBLE:
            benchmark = Benchmark.read(settings.benchmark) if settings.benchmark else None
            with writing.reporting_faults(output):
                program = helper_archive.build()
                number = rollout.write(state, named, program, benchmark, self._site, output, say)
            changes = text.count(number, "change")
            say(f"{changes}. To start: ansible-playbook -i INVENTORY {output / rollout.PLAYBOOK}")
        elif options.form is Export.ARF:
            writing.replace(output, evidence.arf(request))
        elif options.form is Export.POAM:
            evidence.add_to_poam(self._poam, name, request)
        elif options.form is Export.PACKAGE:
            report = functools.partial(report_page.render, state, run, stig)
            files = package.files_of(request, report, self._site, settings.waivers)
            writing.replace(output, package.sealed(files, options.key))
        elif options.form is Export.XCCDF:
            with writing.reporting_faults(output):
                xccdf.check_output(output)
            filled, found = evidence.filled_checklist(request, merges_output=False)
            writing.replace(output, xccdf.write(evidence.required_manual(stig), filled, found))
        else:
            write = cklb.write if options.form is Export.CKLB else ckl.write
            filled, _ = evidence.filled_checklist(request)
            writing.replace(output, write(evidence.required_manual(stig), filled))

    def _write_poam(self) -> None:
        if self._options.form is Export.POAM:
            with writing.reporting_faults(output := self._options.output):
                writing.replace(output, poam_file.updated(self._poam, output, say))
            say(f"The POA&M lists {text.count(len(self._poam.requirements), 'requirement')}.")


def _about(host: str) -> Callable[[str], None]:
    """Return a function that prints a message with the host's name before it."""
    return lambda words: say(f"{host}: {words}")


def verify(path: Path, signers: Path | None) -> bool:
    """Check a package, print what was found, and return whether it is whole."""
    if signers and not signers.is_file():
        raise ForgeError(
            f"There is no file {signers}.",
            "Name the signer's .pub file, or OpenSSH's allowed-signers file.",
        )
    found = verification.verify(path, signers)
    for fault in found.faults:
        print(text.printable(f"FAILED: {fault}."))
    if found.faults:
        return False
    about = f"{found.about.get('host')}, as scanned at {found.about.get('scanned')}"
    print(text.printable(f"The package of {about}, is whole: {text.count(found.files, 'file')}."))
    print("No status in its checklists contradicts its scanner files.")
    if found.signer:
        print(text.printable(f"It is signed by {found.signer}."))
    if not signers:
        cure = "Give --signers to check whose key that is." if found.signer else "It is not signed."
        warn(f"anyone could have made this package. {cure}")
    return True


def save_fix(rule: str, run_id: str | None) -> None:
    """Copy the Worker's kept script for a rule into the site's folder of fixes."""
    settings = checked_settings()
    if not (folder := site_file.read(settings.site).fixes_folder):
        cure = "Set FORGE_SITE to a site file whose `fixes` names a folder."
        raise UsageError("There is no folder for the site's fixes.", cure)
    run = reading.find(settings.state_dir, run_id)
    state = reading.state_of_host(run)
    kept = {
        rule_id: (fix.proved_in or change.run_id, fix.script)
        for change in state.changes()
        for in_place in state.fixes_in_place(change)
        for rule_id in in_place.rule_ids
        if (fix := change.fix_for(rule_id))
        and fix.source in (FixSource.MODEL, FixSource.PROVED)
        and change.worked_for(rule_id)
    }
    if not (named := [rule_id for rule_id in kept if is_spelled_out(rule_id, [rule])]):
        raise UsageError(
            f"No script of the Worker's for {text.shorten(rule, 40)} is on that host.",
            f"These rules have one: {some(list(kept), 12) or 'none'}.",
        )
    proved_in, script = kept[named[0]]
    path = own_fixes.save(folder, named[0], script, proved_in)
    say(f"Wrote {path}. Review it, and delete its first line.")
