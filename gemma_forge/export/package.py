"""Build the assessor's package: a zip of one host's evidence, with checksums and a signature."""

import base64
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from gemma_forge import signatures, text
from gemma_forge.errors import UsageError
from gemma_forge.export import ckl, cklb, evidence
from gemma_forge.export.evidence import ExportRequest
from gemma_forge.export.poam import poam_file
from gemma_forge.export.poam.plan_of_action import Poam
from gemma_forge.export.scanner_files import SCAN_AGAIN, Arf
from gemma_forge.protocol.wording import some
from gemma_forge.site.site_file import SECRET_KEY, Site, text_without_commands

FORMAT = 1
ABOUT, SUMS, SIGNATURE = "package.json", "SHA256SUMS", "SHA256SUMS.sig"
CKLB, CKL = "checklist.cklb", "checklist.ckl"
CONTENT_ARF, BENCHMARK_ARF = "scans/content.arf.xml.gz", "scans/benchmark.arf.xml.gz"
_LEFT_OUT = "left-out"
_BOOT_HASH = re.compile(rb"(?i)grub\.pbkdf2\.[\w.]+(\\?\r?\n\s*[0-9a-f.]{16,})*")


def files_of(
    request: ExportRequest, report: Callable[[], str], site: Site, waivers: Path | None
) -> dict[str, bytes]:
    """Return the package's files by name, without the checksums and the signature.

    `report` renders that page. It is called after a merged checklist's reviews have been saved.
    """
    stig, scans = evidence.required_manual(request.stig), request.scans
    filled, found = evidence.filled_checklist(request, merges_output=False)
    poam = Poam(stig)
    poam.add(found.host_name, found)
    _refuse_other_hosts(request.check(), found.host_name, filled.asset["HOST_NAME"])
    about = {
        "format": FORMAT,
        "host": found.host_name,
        "scanned": found.time.isoformat(timespec="seconds"),
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
        "stig": stig.reference,
        "source": found.source,
        "marking": request.state.site.marking,
        "requirements": found.tally.count.model_dump(),
    }
    own = {
        ABOUT: json.dumps(about, indent=1).encode() + b"\n",
        CKLB: cklb.write(stig, filled),
        CKL: ckl.write(stig, filled),
        "poam.xlsx": poam_file.as_xlsx(poam, b"", request.output),
        "report.html": report().encode(),
        CONTENT_ARF: scans.content,
        BENCHMARK_ARF: scans.benchmark,
        "tailoring.xml": base64.b64decode(scans.run.setup.tailoring),
        "site.yaml": _site_file(request, site),
        "waivers.yaml": waivers.read_bytes() if waivers else _recorded_waivers(request),
    }
    return {name: data for name, data in own.items() if data}


def _refuse_other_hosts(arfs: Sequence[Arf], recorded: str, in_checklist: str) -> None:
    """Raise unless the scans are of the host that the package would name."""
    for arf in arfs:
        if not arf.is_of(recorded):
            cause = f"The host is named {recorded}, but its scanner's file is of {arf.hosts[0]}."
            raise UsageError(text.printable(cause), SCAN_AGAIN)
        if not arf.is_of(in_checklist):
            raise UsageError(
                f"The checklist to merge names {in_checklist}, but the scan is of {recorded}.",
                "Merge this host's own checklist, or correct the host name in that one.",
            )


def _site_file(request: ExportRequest, site: Site) -> bytes:
    """Return the site file without the boot password's hash and the checks' commands.

    Warn if it has changed since the scan.
    """
    used = request.state.site
    if not site.path:
        if used.path:
            cause = f"The last scan used the site file {used.path}, which the package must hold."
            raise UsageError(cause, "Set FORGE_SITE to it.")
        return b""
    if changed := sorted({key for key, _ in site.shown_facts.items() ^ used.facts.items()}):
        request.say(f"Warning: the site file has changed since the scan: {some(changed, 5)}.")
    if site.checks:
        data = text_without_commands(site.path, _LEFT_OUT).encode()
    else:
        data = site.path.read_bytes()
    data, left_out = _BOOT_HASH.subn(_LEFT_OUT.encode(), data)
    if SECRET_KEY in site.facts and not left_out:
        raise UsageError(
            f"The `{SECRET_KEY}` of {site.path} cannot be left out of the package.",
            "Save the file as UTF-8, with the hash on one line.",
        )
    return data


def _recorded_waivers(request: ExportRequest) -> bytes:
    """Write the record's waivers as a waiver file. It is JSON, which is valid YAML too."""
    held = dict.fromkeys(rule.granted for rule in request.state.rules.values() if rule.granted)
    listed = [waiver.as_entry() for waiver in held]
    return json.dumps(listed, indent=1, default=str).encode() if listed else b""


def sealed(files: Mapping[str, bytes], key: Path | None) -> bytes:
    """Return the zip of these files with their checksums, which are signed if there is a key."""
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    sums = "".join(lines).encode()
    return packed({**files, SUMS: sums} | ({SIGNATURE: signatures.sign(sums, key)} if key else {}))


def packed(files: Mapping[str, bytes]) -> bytes:
    """Zip the files. The same files always give the same bytes, so `verify` can tell any change."""
    with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o100600 << 16
            archive.writestr(member, files[name])
    return written.getvalue()
