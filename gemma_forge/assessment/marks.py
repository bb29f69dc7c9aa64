"""The stored format of what gemma-forge writes into a checklist's or a POA&M's free text.

These files have no field for a tool's own data, and people write in the same cells. So our part
stands between two marks, with a digest that tells whether someone has edited it, and it holds a
few fixed phrases. A later export reads both back from files that any release wrote. This module
alone writes and reads them, and their wording must not change.
"""

import hashlib
import re
from collections.abc import Iterable

from gemma_forge.site.answers import Status

_OURS = re.compile(r"\[gemma-forge\]\s(?P<words>.*?)\s\[/gemma-forge (?P<digest>\w{6})\]", re.S)
_BY_SCAN = "Status by the scan"
_BY_EARLIER_SCAN = "Status by an earlier scan"
_BY_ANSWER = "Status by the site's answer"
_IN_RUN = "in gemma-forge run"
_RUN_ID = re.compile(rf"{_IN_RUN} ([\w-]+)\.")
_DEVICES = "Devices affected:"


def status_lines(scanned: Status, answered: Status | None) -> list[str]:
    """Write the lines that say where a requirement's status comes from."""
    lines = [f"{_BY_SCAN}: {scanned}."]
    if answered:
        lines.append(f"{_BY_ANSWER}: {answered}.")
    return lines


def has_status_line(details: str, status: Status) -> bool:
    """Tell whether `status_lines` wrote this status into the details."""
    return any(f"{source}: {status}." in details for source in (_BY_SCAN, _BY_ANSWER))


def run_phrase(run_id: str) -> str:
    """Write the end of the sentence that names the run of a scan."""
    return f"{_IN_RUN} {run_id}."


def run_ids_in(details: str) -> list[str]:
    """Read the ids that `run_phrase` wrote into the details."""
    return _RUN_ID.findall(details)


def devices_line(devices: str) -> str:
    """Write the hosts of a POA&M's row, for a table that has no column for them."""
    return marked(f"{_DEVICES} {', '.join(devices.splitlines())}") if devices else ""


def devices_in(comments: str) -> str:
    """Read the hosts that `devices_line` wrote, one to a line."""
    lines = re.findall(rf"\[gemma-forge\]\s+{_DEVICES}(.*)", comments)
    return "\n".join(name.strip() for line in lines[-1:] for name in line.split(","))


def without_devices(comments: str) -> str:
    return _OURS.sub(lambda m: "" if m["words"].startswith(_DEVICES) else m[0], comments).strip()


def marked(words: str) -> str:
    """Put our text between the two marks, with its digest."""
    words = words.replace("[/gemma-forge", "[/ gemma-forge")
    return f"[gemma-forge]\n{words}\n[/gemma-forge {_digest(words)}]"


def theirs(written: str) -> str:
    """Return what people wrote in a field. A part of ours that someone has edited counts too."""

    def if_edited(block: re.Match[str]) -> str:
        if _digest(block["words"]) == block["digest"]:
            return ""
        return block["words"].replace(_BY_SCAN, _BY_EARLIER_SCAN)

    return _OURS.sub(if_edited, written).strip()


def joined(*paragraphs: str) -> str:
    """Join the paragraphs that are not empty."""
    return "\n\n".join(filter(None, paragraphs))


def joined_markings(markings: Iterable[str]) -> str:
    """Join the markings of several hosts, such as CUI, for a file that tells of them all."""
    return " / ".join(sorted(set(markings) - {""}))


def _digest(words: str) -> str:
    return hashlib.sha256("".join(words.split()).encode()).hexdigest()[:6]
