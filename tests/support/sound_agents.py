"""Scripted agents that follow each message's cue, and know `sound_scripts`. Not a model."""

import re

from tests.support.scripted import (
    CHECK,
    FINISH,
    KEEP,
    REVERT,
    VENDOR,
    call,
    last_message,
    script,
    select,
    whole_text,
)


def play(server, scripts):
    tried = set()

    def architect(request):
        said = last_message(request)
        if not (offer := re.search(r"^- (\S+) \((.*)", said, re.MULTILINE)):
            return FINISH
        name, note = offer.groups()
        if re.match(r"\d+ rules?\)", note) or (name in scripts and name not in tried):
            return select(name)
        return call("defer_rule", rule_id=name, reason="no sound script is known")

    def worker(request):
        if last_message(request).endswith("Call apply_vendor_fix."):
            return VENDOR
        rule = re.search(r"^Rule (\S+):", whole_text(request), re.MULTILINE)[1]
        tried.add(rule)
        return script(scripts[rule])

    def auditor(request):
        said = last_message(request)
        if said.endswith("Call check_health."):
            return CHECK
        return KEEP if "The host works:" in said and "fixed nothing.\n" not in said else REVERT

    server.play(architect=[architect], worker=[worker], auditor=[auditor])
