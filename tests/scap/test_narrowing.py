"""Which vendor fixes are kept to the offenders. tests/lab/test_offenders.py runs real ones."""

import os
import stat
import subprocess
from pathlib import Path

import pytest
from lxml import etree

from gemma_forge.scap.content.checks import Checks
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.offenders import narrowing

OVAL = "http://oval.mitre.org/XMLSchema/oval-definitions-5"
FILTER = 'bash "$scratch/on_offenders" '
MANY = '<path>/srv</path><filename operation="pattern match" var_ref="oval:a:var:1"/>'


def narrowed(script, *, kind="file", where=MANY, state="<owrite>false</owrite>", negate="false"):
    content = f"""
    <collection><component><oval_definitions xmlns="{OVAL}">
      <generator><schema_version>5.11</schema_version></generator>
      <definitions><definition id="oval:a:def:1"><criteria>
        <criterion test_ref="oval:a:tst:1" negate="{negate}"/>
      </criteria></definition></definitions>
      <tests>
        <{kind}_test id="oval:a:tst:1">
          <object object_ref="oval:a:obj:1"/><state state_ref="oval:a:ste:1"/>
        </{kind}_test>
        <file_test id="oval:another:tst:1"/>
      </tests>
      <objects><{kind}_object id="oval:a:obj:1">{where}</{kind}_object></objects>
      <states><{kind}_state id="oval:a:ste:1">{state}</{kind}_state></states>
      <variables><external_variable id="oval:a:var:1" datatype="string"/></variables>
    </oval_definitions></component></collection>"""
    exported = {"oval:a:var:1": "^<a>$"}
    rule = Rule("a", "a", "", "", "", {}, script, False, check_id="oval:a:def:1", exported=exported)
    return narrowing.narrowed_fix(rule, Checks(etree.XML(content)))


def test_each_command_that_sets_access_gets_the_filter():
    script = narrowed("  chmod o-w $file\nfind /srv -execdir chown root {} +\necho chgrp a b\n")
    assert f"\n  {FILTER}chmod o-w $file\n" in script
    assert f"\nfind /srv -execdir {FILTER}chown root {{}} +\necho chgrp a b\n" in script


def test_what_the_fix_itself_makes_still_gets_its_mode():
    own = "mkdir -p /etc/a.d\nchmod 755 /etc/a.d\necho a > /etc/a.d/b\nchmod 644 /etc/a.d/b\n"
    assert f"{own}{FILTER}chmod 600 /etc/a\n" in narrowed(f"{own}chmod 600 /etc/a\n")


def test_a_loop_over_the_accounts_gets_only_the_offenders():
    loop = "for user in $(awk -F: '{ print $1 }' /etc/passwd%s); do true; done"
    assert loop % ' | grep -xFf "$scratch/offenders"' in narrowed(loop % "", kind="password")


def test_the_script_holds_the_rules_check_alone_with_the_profiles_values():
    text = narrowed("chmod o-w $file").split("END_OF_PART")[3].removeprefix("'\n")
    check = etree.XML(text)
    assert [one.get("id") for one in check.iterfind("*/*[@id]")] == [
        f"oval:a:{kind}:1" for kind in ("def", "tst", "obj", "ste", "var")
    ]
    assert check.findtext("{*}variables/{*}constant_variable/{*}value") == "^<a>$"


@pytest.mark.parametrize(
    ("script", "check"),
    [
        ("chmod o-w /srv/a", {"where": "<filepath>/srv/a</filepath>"}),
        ("chmod o-w /srv/a", {"kind": "textfilecontent54"}),
        ("chmod o-w /srv/a", {"state": "<size>0</size>"}),
        ("chmod o-w /srv/a", {"negate": "true"}),
        ("chmod -R o-w /srv", {}),
        ("rm /srv/a", {}),
        (None, {}),
    ],
)
def test_any_other_fix_runs_as_it_is(script, check):
    assert narrowed(script, **check) is None


def test_the_filter_changes_offenders_by_any_name_and_follows_no_link(tmp_path):
    folder = tmp_path.resolve()
    program = folder / "on_offenders"
    program.write_text(Path(narrowing.__file__).with_name("on_offenders.sh").read_text())
    for name in ("an offender", "an", "target"):
        (folder / name).touch()
        (folder / name).chmod(0o666)
    os.symlink("target", folder / "link")
    os.symlink(".", folder / "alias")
    (folder / "offenders").write_text(f"{folder}/an offender\n{folder}/link\n")

    paths = ["alias/an offender", "an", "link"]
    subprocess.run(["bash", program, "chmod", "--", "go-w", *paths], cwd=folder, check=True)

    assert [stat.S_IMODE((folder / path).stat().st_mode) for path in paths] == [0o644, 0o666, 0o666]
