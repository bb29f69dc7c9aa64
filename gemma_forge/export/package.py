"""The assessor's package: a zip of one host's evidence, with checksums and a signature."""

import base64
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from gemma_forge import signatures, text
from gemma_forge.errors import UsageError
from gemma_forge.export import ckl, cklb, evidence, poam_file
from gemma_forge.export.evidence import Request
from gemma_forge.export.poam import Poam

FORMAT = 1
ABOUT, SUMS, SIGNATURE = "package.json", "SHA256SUMS", "SHA256SUMS.sig"
CKLB, CKL = "checklist.cklb", "checklist.ckl"
CONTENT_ARF, BENCHMARK_ARF = "scans/content.arf.xml.gz", "scans/benchmark.arf.xml.gz"
_BOOT_HASH = re.compile(rb"(?i)grub\.pbkdf2\.[\w.]+(\\?\r?\n\s*[0-9a-f.]{16,})*")


def files_of(request: Request, report: str, given: Mapping[str, Path | None]) -> dict[str, bytes]:
    """`given` are the site's own files, by their names in the package."""
    stig, scans = evidence.required_manual(request.stig), request.scans
    filled = evidence.filled_checklist(request, merges_output=False)
    found, poam = request.assess(None), Poam(stig)
    poam.add(found.host_name, found)
    about = {
        "format": FORMAT,
        "host": found.host_name,
        "scanned": found.time.isoformat(timespec="seconds"),
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
        "stig": stig.reference,
        "source": found.source,
    }
    own = {
        ABOUT: json.dumps(about, indent=1).encode() + b"\n",
        CKLB: cklb.write(stig, filled),
        CKL: ckl.write(stig, filled),
        "poam.xlsx": poam_file.as_xlsx(poam, b"", request.output),
        "report.html": report.encode(),
        CONTENT_ARF: scans.content,
        BENCHMARK_ARF: scans.benchmark,
        "tailoring.xml": base64.b64decode(scans.run.setup.tailoring),
        **{name: _BOOT_HASH.sub(b"left-out", p.read_bytes()) for name, p in given.items() if p},
    }
    if request.state.site.path and not given.get("site.yaml"):
        raise UsageError(
            f"The last scan used the site file {text.printable(request.state.site.path)}, which "
            "the package must hold.",
            "Set FORGE_SITE to it.",
        )
    if not given.get("waivers.yaml"):
        own["waivers.yaml"] = _recorded_waivers(request)
    return {name: data for name, data in own.items() if data}


def _recorded_waivers(request: Request) -> bytes:
    """As JSON, which is YAML too."""
    held = dict.fromkeys(rule.waiver for rule in request.state.rules.values() if rule.waiver)
    listed = [
        {"rule": w.name, "reason": w.reason, "approver": w.approver, "expires": str(w.expires)}
        for w in held
    ]
    return json.dumps(listed, indent=1).encode() if listed else b""


def sealed(files: Mapping[str, bytes], key: Path | None) -> bytes:
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    sums = "".join(lines).encode()
    return packed({**files, SUMS: sums} | ({SIGNATURE: signatures.sign(sums, key)} if key else {}))


def packed(files: Mapping[str, bytes]) -> bytes:
    """The same files always give the same bytes, so `verify` can tell any change to the zip."""
    with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
        for name in sorted(files):
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o100600 << 16
            archive.writestr(member, files[name])
    return written.getvalue()
