"""The lab's content without what the STIG's profile never uses. oscap loads it three times as fast.

Its rules, checks and bash fixes are untouched. `test_scans.py` compares it with the whole.
"""

import re

from lxml import etree

_OVAL_ID = re.compile(rb"oval:[\w.-]+:(?:def|tst|obj|ste|var):\d+")
_BASH = "urn:xccdf:fix:script:sh"


def cut(data, full_ids):
    root = etree.XML(data, etree.XMLParser(huge_tree=True))
    [benchmark] = root.iterfind("{*}component/{*}Benchmark")
    rules = {rule.get("id"): rule for rule in benchmark.iter("{*}Rule")}
    ties = benchmark.iter("{*}requires", "{*}conflicts")
    others = rules.keys() - full_ids - {name for one in ties for name in one.get("idref").split()}
    _remove(rules[full_id] for full_id in others)
    _remove(p for p in benchmark.iter("{*}Profile") if not p.get("id").endswith("_profile_stig"))
    _remove(one for one in benchmark.iterfind("{*}Profile/*") if one.get("idref") in others)
    _remove(fix for fix in benchmark.iter("{*}fix") if fix.get("system") != _BASH)
    _remove(root.iterfind("{*}component/{*}ocil/*"))

    items = root.findall("{*}component/{*}oval_definitions/*/*[@id]")
    needs = {}
    for item in items:
        needs.setdefault(item.get("id"), set()).update(_named_in(item))
    dictionaries = root.iterfind("{*}component/{*}cpe-list")
    used, pending = set(), set().union(*map(_named_in, (benchmark, *dictionaries)))
    while pending:
        used |= pending
        pending = set().union(*(needs.get(name, ()) for name in pending)) - used
    _remove(item for item in items if item.get("id") not in used)
    return etree.tostring(root)


def _named_in(element):
    return {name.decode() for name in _OVAL_ID.findall(etree.tostring(element))}


def _remove(elements):
    for element in list(elements):
        element.getparent().remove(element)
