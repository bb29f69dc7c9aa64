"""Our part of a field that people write in too. Its digest tells whether someone has edited it."""

import hashlib
import re

_OURS = re.compile(r"\[gemma-forge\]\s(?P<words>.*?)\s\[/gemma-forge (?P<digest>\w{6})\]", re.S)


def marked(words: str) -> str:
    words = words.replace("[/gemma-forge", "[/ gemma-forge")
    return f"[gemma-forge]\n{words}\n[/gemma-forge {_digest(words)}]"


def theirs(written: str) -> str:
    def if_edited(block: re.Match[str]) -> str:
        edited = _digest(block["words"]) != block["digest"]
        return block["words"].replace("Status by the scan", "Status by an earlier scan") * edited

    return _OURS.sub(if_edited, written).strip()


def joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _digest(words: str) -> str:
    return hashlib.sha256("".join(words.split()).encode()).hexdigest()[:6]
