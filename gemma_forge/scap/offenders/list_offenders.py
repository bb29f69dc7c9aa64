"""Print the paths and accounts that failed, from the OVAL results on standard input."""

import os
import re
import sys
from xml.etree import ElementTree as ET

# The scanner copies control characters from file names, and XML does not allow them.
text = re.sub(r"[\0-\b\v\f\x0e-\x1f]", "", sys.stdin.buffer.read().decode(errors="replace"))
results = ET.fromstring(text)
failed = results.iterfind(".//{*}test[@result='false']/{*}tested_item")
ids = {item.get("item_id") for item in failed if item.get("result") != "true"}
for item in results.iterfind(".//{*}system_data/*"):
    if item.get("id") not in ids:
        continue
    if folder := item.findtext("{*}path"):
        name = os.path.join(os.path.realpath(folder), item.findtext("{*}filename", "")).rstrip("/")
    else:
        name = item.findtext("{*}username", "")
    sys.stdout.buffer.write(name.replace("\n", "?").encode(errors="surrogateescape") + b"\n")
