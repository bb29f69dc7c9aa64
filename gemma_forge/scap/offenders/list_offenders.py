"""Print the paths and accounts that failed, from the OVAL results on standard input."""

import os
import re
import sys
from xml.etree import ElementTree as ET

# Latin-1 keeps each byte of a file's name, which need not be valid UTF-8.
results = ET.parse(sys.stdin.buffer, ET.XMLParser(encoding="iso-8859-1"))
failed = results.iterfind(".//{*}test[@result='false']/{*}tested_item")
ids = {item.get("item_id") for item in failed if item.get("result") != "true"}
for item in results.iterfind(".//{*}system_data/*"):
    if item.get("id") not in ids:
        continue
    fields = (item.findtext("{*}" + field, "") for field in ("path", "filename", "username"))
    folder, file, account = (field.encode("iso-8859-1", "replace") for field in fields)
    name = os.path.join(os.path.realpath(folder), file).rstrip(b"/") if folder else account
    # The scanner drops most control characters, so names are compared without any.
    sys.stdout.buffer.write(re.sub(rb"[\0-\x1f\x7f]", b"", name) + b"\n")
