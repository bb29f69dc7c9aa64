"""Read the site file, which holds the facts that only the site has, into a `Site`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gemma_forge.protocol.messages.twin import JOB_SECONDS
from gemma_forge.site import answers, keys, log_tls, own_fixes, schema, validators
from gemma_forge.site.answers import Answer
from gemma_forge.site.log_tls import LogTls
from gemma_forge.site.own_fixes import OwnFix
from gemma_forge.site.site_schema import SiteSchema
from gemma_forge.site.yaml_file import YamlFile

SECRET_KEY = "boot_password_hash"
# An empty list of ports or accounts is a decision. An empty list of servers decides nothing.
_MAY_BE_EMPTY = ("open_ports", "allowed_accounts")
_ADVICE = f"Write `key: value` lines, as `gemma-forge init` does. {answers.ADVICE}"


@dataclass(frozen=True)
class SiteValue:
    """A value of the SCAP content that the site file sets."""

    value: str
    place: str  # the file and the line


@dataclass(frozen=True)
class Site:
    """What the site file says. The default is that of a site without a file."""

    path: Path | None = None
    facts: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)  # by their keys
    places: Mapping[str, str] = field(default_factory=dict)  # the file and line of each key
    values: Mapping[str, SiteValue] = field(default_factory=dict)  # of the content, by name
    fixes_folder: Path | None = None
    fixes: Mapping[str, OwnFix] = field(default_factory=dict)  # by rule id, in lower case
    answers: tuple[Answer, ...] = ()
    marking: str = ""  # such as CUI, for every page and export
    # Each check's bash command, by its name. A command may hold a secret.
    checks: Mapping[str, str] = field(default_factory=dict, repr=False)
    never_run: tuple[str, ...] = ()  # full paths of cron files or scripts, and names of units
    fix_anyway: tuple[str, ...] = ()  # as written; `rules.fixed_anyway` turns them into rule ids
    job_seconds: float = JOB_SECONDS  # the time limit of one job on the twin
    log_tls: LogTls = field(default_factory=LogTls)  # `facts` has only digests of these files

    @property
    def secrets(self) -> dict[str, str]:
        """Return by key what a built-in fix gets as a file beside it, since its text is stored."""
        found = {log_tls.KEY: self.log_tls.key} if self.log_tls.key else {}
        if SECRET_KEY in self.facts:
            found[SECRET_KEY] = self.facts[SECRET_KEY][0]
        return found

    @property
    def shown_facts(self) -> dict[str, str]:
        """Return the facts as texts that may be shown and recorded.

        The boot password's hash is replaced by a short digest, so that a change of it still shows.
        """
        shown = {key: " ".join(words) for key, words in self.facts.items()}
        if SECRET_KEY in shown:
            shown[SECRET_KEY] = f"set-{_digest(shown[SECRET_KEY])[:8]}"
        return shown

    @property
    def digest(self) -> str:
        """Return a digest of all that affects a fix, or decides whether it is applied.

        The digest is recorded, so of the checks only the names count. The last three keys count
        only if one is given, because older records and saved plans have a digest without them.
        """
        values = sorted((name, given.value) for name, given in self.values.items())
        scripts = sorted((rule_id, fix.script) for rule_id, fix in self.fixes.items())
        known: tuple[object, ...] = (sorted(self.facts.items()), values, scripts)
        guards = (sorted(self.checks), sorted(self.never_run), sorted(self.fix_anyway))
        if any(guards):
            known += guards
        return _digest(repr(known)) if any(known) else ""

    @property
    def host_names(self) -> tuple[str, ...]:
        """Return the host names and addresses in the file, which a model's script may use."""
        facts = self.facts
        return (
            *(validators.split_server(server)[0] for server in facts.get("log_server", ())),
            *facts.get(log_tls.PEER, ()),
            *(address.partition("@")[2] for address in facts.get("admin_email", ())),
            *facts.get("time_servers", ()),
            *facts.get("name_servers", ()),
            *(given.value for given in self.values.values() if " " not in given.value),
        )


def _digest(words: str) -> str:
    return hashlib.sha256(words.encode()).hexdigest()


def read(path: Path | None) -> Site:
    """Read and check the site file and its folder of fixes. Without a file, nothing is given."""
    if path is None:
        return Site()
    file = YamlFile(path, "FORGE_SITE", _ADVICE)
    if file.root is None:
        return Site(path)
    written = schema.validate(file, SiteSchema, file.root)
    given = {key: value for key, value in written if key in written.model_fields_set}
    facts = {
        key: words
        for key, words in given.items()
        if key in keys.by_name() and (words or key in _MAY_BE_EMPTY)
    }
    places = {key: file.place(written.node_of(key)) for key in given}
    paths = {key: given.get(key, "") for key in (log_tls.CA, log_tls.CERTIFICATE, log_tls.KEY)}
    tls = log_tls.read(path.parent, paths, {key: places[key] for key in given if given[key]})
    folder = path.parent / Path(written.fixes).expanduser() if written.fixes else None
    return Site(
        path=path,
        facts=facts | tls.facts,
        places=places,
        values={
            name: SiteValue(schema.exact_text(node), file.place(node))
            for name, node in written.values.items()
        },
        fixes_folder=folder,
        fixes=own_fixes.read(folder, places["fixes"]) if folder else {},
        answers=tuple(entry.answer for entry in written.answers),
        marking=written.marking,
        checks={name: schema.exact_text(node) for name, node in written.checks.items()},
        never_run=written.never_run,
        fix_anyway=written.fix_anyway,
        job_seconds=float(written.job_seconds[0]) if written.job_seconds else JOB_SECONDS,
        log_tls=tls,
    )


def text_without_commands(path: Path, word: str) -> str:
    """Return the text of a site file with checks, with `word` in place of each one's command."""
    file = YamlFile(path, "FORGE_SITE", _ADVICE)
    checks = schema.validate(file, SiteSchema, file.root).checks if file.root else {}
    return file.text_with(word, in_place_of=checks.values())
