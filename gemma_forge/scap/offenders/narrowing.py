"""Rewrite a vendor's fix so that it changes only what the rule's check fails.

The vendor's commands stay as they are. Each chmod, chown and chgrp gets a filter in front of it,
and a loop over the accounts gets one on its list. `frame.sh` fills the list that they filter by.
"""

import copy
import functools
import re
from collections.abc import Mapping, Sequence
from importlib import resources

from lxml import etree

from gemma_forge.scap.content.checks import Checks
from gemma_forge.scap.content.rules import Rule

_OVAL = "http://oval.mitre.org/XMLSchema/oval-definitions-5"
_SECTIONS = ("definitions", "tests", "objects", "states", "variables")
# The fields of an OVAL file state that tell who has access.
_ACCESS_FIELD = re.compile(r"(user|group)_id|suid|sgid|sticky|[ugo](read|write|exec)")
# A chmod, chown or chgrp that begins a line or that find runs, and the rest of its line.
_ACCESS_COMMAND = re.compile(
    r"(?P<before>^[ \t]*|-exec(?:dir)?[ \t]+)(?=ch(?:mod|own|grp) (?P<arguments>.*))", re.MULTILINE
)
_RECURSIVE = re.compile(r"(^| )(-[a-zA-Z]*R|--recursive)")
# A loop over the names of accounts, up to the bracket that ends their list.
_ACCOUNT_LOOP = re.compile(r"^[ \t]*for \w+ in \$\(awk .*print \$1\b.* /etc/passwd(?=\))", re.M)
_ON_OFFENDERS = 'bash "$scratch/on_offenders" '
_ONLY_OFFENDERS = ' | grep -xFf "$scratch/offenders"'


def narrowed_fix(rule: Rule, checks: Checks) -> str | None:
    """Return the rule's vendor fix, kept to the offenders, or None if it runs as it is.

    It runs as it is unless its check is a list of files' access, or of accounts.
    """
    if not rule.vendor_fix:
        return None
    script = rule.vendor_fix
    if not (_ACCESS_COMMAND.search(script) or _ACCOUNT_LOOP.search(script)):
        return None
    items = checks.items_of(rule.check_id)
    if _lists_files_by_access(items):
        script = _ACCESS_COMMAND.sub(_with_filter, script)
    elif _has_only_tests(items, "password_test"):
        script = _ACCOUNT_LOOP.sub(lambda loop: loop[0] + _ONLY_OFFENDERS, script)
    if script == rule.vendor_fix:
        return None
    parts = {
        "VENDOR_FIX": script.strip("\n"),
        "ON_OFFENDERS": _part("on_offenders.sh"),
        "CHECK": _as_document(items, rule.exported),
        "LIST_OFFENDERS": _part("list_offenders.py"),
    }
    return re.sub(r"@([A-Z_]+)@", lambda name: parts[name[1]], _part("frame.sh")) + "\n"


def _with_filter(command: re.Match[str]) -> str:
    """Put the filter before a command, unless it is recursive or for a path that the fix makes."""
    path = re.escape(command["arguments"].strip().rpartition(" ")[2])
    is_made_by_fix = re.search(rf"(mkdir( -p)? |touch |> ?){path}(\s|$)", command.string)
    if is_made_by_fix or _RECURSIVE.search(command["arguments"]):
        return command["before"]
    return command["before"] + _ON_OFFENDERS


def _lists_files_by_access(items: Sequence[etree._Element]) -> bool:
    """Tell whether a check judges the modes or owners of more than one path.

    A rule about one path needs no narrowing, since its fix runs only if that path fails.
    """
    if not _has_only_tests(items, "file_test"):
        return False
    fields = (field for state in _of_kind(items, "file_state") for field in state.iterfind("*"))
    if not any(_ACCESS_FIELD.fullmatch(_kind(field)) for field in fields):
        return False
    objects = _of_kind(items, "file_object")
    return len(objects) > 1 or not all(map(_is_one_path, objects))


def _is_one_path(file_object: etree._Element) -> bool:
    """Tell whether an OVAL object spells out one path: no pattern, variable or recursion."""
    fields = (field for field in file_object.iterfind("*") if _kind(field) != "filter")
    return all(
        _kind(field) in ("filepath", "path", "filename")
        and field.get("operation", "equals") == "equals"
        and not field.get("var_ref")
        for field in fields
    )


def _has_only_tests(items: Sequence[etree._Element], kind: str) -> bool:
    """Tell whether all of a check's tests are of this kind, and none is negated.

    Only then are the items that fail a test the rule's offenders.
    """
    kinds = {_kind(item) for item in items if _kind(item).endswith("_test")}
    is_negated = any(item.find(".//*[@negate='true']") is not None for item in items)
    return kinds == {kind} and not is_negated


def _as_document(items: Sequence[etree._Element], exported: Mapping[str, str]) -> str:
    """Write a check as an OVAL document that oscap can evaluate alone, with one item a line."""
    whole = list(items[0].iterancestors())[1]
    root = etree.Element(whole.tag, nsmap=whole.nsmap)
    root.extend(_without_remarks(one) for one in whole.iterfind("{*}generator"))
    for name in _SECTIONS:
        own = [item for item in items if _kind(next(item.iterancestors())) == name]
        if own:
            section = etree.SubElement(root, f"{{{_OVAL}}}{name}")
            section.extend(_with_value(_without_remarks(item), exported) for item in own)
    for element in (root, *root.iterfind("*")):
        element.text = "\n"
    for element in (*root.iterfind("*"), *root.iterfind("*/*")):
        element.tail = "\n"
    etree.cleanup_namespaces(root)
    return etree.tostring(root, encoding="unicode")


def _without_remarks(item: etree._Element) -> etree._Element:
    """Copy an OVAL item without its metadata, its comments and its indentation."""
    plain = copy.deepcopy(item)
    etree.strip_elements(plain, "{*}metadata", "{*}timestamp")
    etree.strip_attributes(plain, "comment")
    for element in plain.iter():
        element.tail = None
        if len(element):
            element.text = None
    return plain


def _with_value(item: etree._Element, exported: Mapping[str, str]) -> etree._Element:
    """Turn a variable that the profile sets into a constant. Return any other item as it is."""
    if _kind(item) != "external_variable":
        return item
    constant = etree.Element(f"{{{_OVAL}}}constant_variable", dict(item.items()))
    etree.SubElement(constant, f"{{{_OVAL}}}value").text = exported.get(item.get("id", ""), "")
    return constant


def _of_kind(items: Sequence[etree._Element], kind: str) -> list[etree._Element]:
    return [item for item in items if _kind(item) == kind]


def _kind(element: etree._Element) -> str:
    return etree.QName(element).localname


@functools.cache
def _part(name: str) -> str:
    """Read one of the script's parts, without its `#!` line."""
    text = (resources.files(__package__) / name).read_text()
    return text.removeprefix("#!/bin/bash\n").rstrip("\n")
