"""Explain one failing OVAL test in plain words.

The code here goes by the kind of test. It knows no particular rule.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.oval.conditions import Condition, Offender, Subject
from gemma_forge.scap.oval.patterns import ANY, Pattern
from gemma_forge.scap.oval.results_file import Element, Field, OvalResults, kind_of, text_of
from gemma_forge.scap.oval.text_tests import TextTest, in_words

_EXEMPTION = 5  # the effort of a condition that would only make the rule not apply
_MODE_BITS = {
    name: 0o4000 >> place
    for place, name in enumerate(
        "suid sgid sticky uread uwrite uexec gread gwrite gexec oread owrite oexec".split()
    )
}
_OWNERS = {"user_id": "owner", "group_id": "group"}
_NOISE = ("instance", "behaviors", "filter", "set", "var_ref")
_ITEM_FIELDS = ("filepath", "name", "username", "unit", "mount_point", "canonical_path", "value")


@dataclass(frozen=True)
class _Failure:
    """One failing test, with its object and the items that make it fail."""

    results: OvalResults
    test: Element
    target: Element
    must_exist: bool
    items: Sequence[Element]

    def named(self, name: str) -> str:
        """Return a field of the test's object as plain text."""
        return _plain(self.results.field(self.target, name))

    def compared(self, name: str) -> str:
        """Return a field of the test's states as plain text."""
        fields = self.results.fields(*self.results.states(self.test))
        return _plain(next((field for field in fields if field.name == name), None))


def condition_of(results: OvalResults, test_id: str, rule: Rule, *, wanted: bool) -> Condition:
    """Say what must change on the host for a test to have the result that is `wanted`."""
    test = results.defined[test_id]
    objects, has_state = results.objects(test), bool(results.states(test))
    forbids = test.get("check_existence") == "none_exist" or (
        has_state and test.get("check") == "none satisfy"
    )
    must_exist = wanted != forbids
    items = results.tested_items(test, without="true" if must_exist else "false")
    texts = [o for o in objects if kind_of(o).startswith("textfilecontent")]
    if kind_of(test).startswith("textfilecontent"):
        own = texts[:1] if results.field(texts[0], "pattern") else texts[1:]
        return TextTest(results, test, rule, own).condition(must_exist=must_exist, items=items)
    failure = _Failure(results, test, objects[0], must_exist, items)
    if kind_of(test) == "variable" and texts and must_exist:
        found = TextTest(results, test, rule, texts).condition(must_exist=True, items=items)
        if found.line:
            return found
    return _BY_KIND.get(kind_of(test), _other)(failure)


def _plain(field: Field | None) -> str:
    """Return a field's values as text, with a sample in place of a pattern."""
    pattern = field and field.is_pattern and Pattern.of(field.values[0])
    return pattern.sample() if pattern else " or ".join(field.values if field else ())


def _package(failure: _Failure) -> Condition:
    if failure.results.states(failure.test):
        return _other(failure)
    name, is_about_it = failure.named("name"), "removed" in failure.test.get("comment", "")
    if failure.must_exist:
        return Condition(Subject.PACKAGE, f"the package {name} must be installed")
    effort = _EXEMPTION if is_about_it else 2 * _EXEMPTION
    return Condition(Subject.PACKAGE, f"the package {name} must be removed", effort=effort)


def _unit_property(failure: _Failure) -> Condition:
    if not (state := failure.compared("value")):
        return _other(failure)
    has = tuple(
        Offender(f"{text_of(item, 'unit')} is {text_of(item, 'value')}") for item in failure.items
    )
    unit = failure.named("unit").replace(".socket", ".service")  # the check takes either
    need = f"the unit {unit} must {'' if failure.must_exist else 'not '}be {state}"
    return Condition(Subject.UNIT, need, offenders=has, effort=_EXEMPTION if "not-" in state else 1)


def _unit_dependency(failure: _Failure) -> Condition:
    state = "enabled" if failure.must_exist else "disabled"
    unit = failure.compared("dependency")
    effort = _EXEMPTION if unit.endswith(".socket") else 1
    return Condition(Subject.UNIT, f"the unit {unit} must be {state}", effort=effort)


def _kernel_value(failure: _Failure) -> Condition:
    need = f"the running kernel must have {failure.named('name')} = {failure.compared('value')}"
    has = " or ".join(text_of(item, "value") for item in failure.items) or "no such setting"
    effort = 1 if failure.must_exist else _EXEMPTION
    return Condition(Subject.KERNEL, f"{need}, and has {has}", effort=effort, is_live=True)


def _mount(failure: _Failure) -> Condition:
    point, option = failure.named("mount_point"), failure.compared("mount_options")
    if ANY in point:
        return _other(failure)
    if not failure.must_exist:
        return Condition(Subject.MOUNT, f"{point} must be no mount of its own", effort=_EXEMPTION)
    has = tuple(
        Offender(
            f"{text_of(item, 'mount_point')} is mounted with "
            + ",".join(one.text or "" for one in item.iterfind("{*}mount_options"))
        )
        for item in failure.items
    )
    need = f"be mounted with {option}" if option else "be a file system of its own"
    return Condition(Subject.MOUNT, f"{point} must {need}", offenders=has)


def _file(failure: _Failure) -> Condition:
    """Explain a test of modes and owners.

    Many such tests filter out the files that are right, so the filter's state says what is wanted.
    """
    results = failure.results
    wanted = results.states(failure.test) if failure.must_exist else []
    fields = list(results.fields(*wanted, *results.excluded_states(failure.target)))
    forbidden = sum({_MODE_BITS.get(f.name, 0) for f in fields if f.values == ["false"]})
    needs = [f"the mode {0o7777 & ~forbidden:04o} or less"] if forbidden else []
    needs += [f"the {_OWNERS[f.name]} {_owner(f)}" for f in fields if f.name in _OWNERS]
    if not (needs and failure.items):
        return _other(failure)
    need = f"these files must have {' and '.join(dict.fromkeys(needs))}"
    subject = Subject.MODE if forbidden else Subject.OWNER
    return Condition(subject, need, offenders=tuple(map(_access, failure.items)))


def _owner(field: Field) -> str:
    return "root" if field.values == ["0"] else f"whose id {in_words(field)}"


def _access(item: Element) -> Offender:
    mode = sum(bit for name, bit in _MODE_BITS.items() if text_of(item, name) == "true")
    path = text_of(item, "filepath") or text_of(item, "path")
    owner = f"{text_of(item, 'user_id')}:{text_of(item, 'group_id')}"
    return Offender(f"{path} has {mode:04o}, {owner}", file=path)


def _other(failure: _Failure) -> Condition:
    """Explain any other test by its own comment and fields."""
    results, test = failure.results, failure.test
    fields = results.fields(failure.target, *results.states(test))
    terms = dict.fromkeys(f"{f.name} {in_words(f)}" for f in fields if f.name not in _NOISE)
    need = test.get("comment", test.get("id", "")).rstrip(".")
    is_as_written = failure.must_exist != (test.get("check_existence") == "none_exist")
    need = need if is_as_written else f"this must not hold: {need}"
    found = (" ".join(filter(None, (text_of(i, f) for f in _ITEM_FIELDS))) for i in failure.items)
    return Condition(
        Subject.OTHER,
        f"{need} ({', '.join(terms)})" if terms else need,
        offenders=tuple(Offender(one) for one in found if one),
        effort=2 if is_as_written and kind_of(test) != "variable" else _EXEMPTION,
    )


_BY_KIND: dict[str, Callable[[_Failure], Condition]] = {
    "rpminfo": _package,
    "systemdunitproperty": _unit_property,
    "systemdunitdependency": _unit_dependency,
    "sysctl": _kernel_value,
    "partition": _mount,
    "file": _file,
}
