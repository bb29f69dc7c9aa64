"""How a reply declares which of its texts may be altered on arrival.

A plain `str` in a reply is text that the host has printed. The controller removes secrets from it
and escapes what a terminal would obey (`remote/redaction.py`). So a new field is safe by default,
and only a field that has one of the types below is treated in another way.
"""

import enum
from typing import Annotated


class Screening(enum.Enum):
    FULL = "remove secrets and escape control characters"
    ESCAPE_ONLY = "escape control characters"
    NONE = "leave the text as it is"
    AS_ONE_TEXT = "like FULL, but for lines that are joined first"


# Text that is compared, hashed, run or sent back: a path, a script, an id, a digest.
Verbatim = Annotated[str, Screening.NONE]

# The name of an account, a server or a file, to be shown or written into the site file. It is not
# redacted, because it must stay usable even if it contains the sudo password's letters.
Name = Annotated[str, Screening.ESCAPE_ONLY]

# Lines of one file. They are redacted together, because a secret may span several of them.
Lines = Annotated[tuple[str, ...], Screening.AS_ONE_TEXT]
