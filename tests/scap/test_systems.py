from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.scap.products.systems import (
    CONTENT_FOLDER,
    NamedContent,
    System,
    datastream_for,
    parse_os_release,
)

SAMPLES = Path(__file__).parent / "os_release"
RELATED = ("rhel", "centos", "fedora")
ROCKY_9 = System("rocky", RELATED, "Rocky Linux", "9.5")
RHEL_9 = System("rhel", ("fedora",), "Red Hat Enterprise Linux", "9.6")
ALMA_9 = System("almalinux", RELATED, "AlmaLinux", "9.4")
ROCKY_8 = System("rocky", RELATED, "Rocky Linux", "8.10")
OTHERS = {
    "Rocky Linux 8.10": ROCKY_8,
    "Rocky Linux 10.0": System("rocky", RELATED, "Rocky Linux", "10.0"),
    "Rocky Linux 90": System("rocky", RELATED, "Rocky Linux", "90"),
    "Rocky Linux of unknown version": System("rocky", RELATED, "Rocky Linux", ""),
    "Debian GNU/Linux 9": System("debian", (), "Debian GNU/Linux", "9"),
    "/etc/os-release does not name": parse_os_release(""),
}


@pytest.mark.parametrize(
    ("sample", "system"),
    [
        ("rocky9.txt", ROCKY_9),
        ("lab.txt", RHEL_9),
        (
            "odd_syntax.txt",
            System("odd", ("ubuntu", "debian"), 'The "Odd" $(reboot) Linux', "24.04"),
        ),
    ],
)
def test_os_release_is_parsed(sample, system):
    assert parse_os_release((SAMPLES / sample).read_text()) == system


@pytest.mark.parametrize(
    ("system", "name"),
    [
        (ROCKY_9, "ssg-rl9-ds.xml"),
        (RHEL_9, "ssg-rhel9-ds.xml"),
        (ALMA_9, "ssg-almalinux9-ds.xml"),
        (System("ol", ("fedora",), "Oracle Linux Server", "9.5"), "ssg-ol9-ds.xml"),
    ],
)
def test_a_supported_system_gets_its_own_content(system, name):
    assert datastream_for(system, None, pytest.fail) == f"{CONTENT_FOLDER}/{name}"


@pytest.mark.parametrize(
    "named", [None, NamedContent("/opt/ssg-rl9-ds.xml"), NamedContent("/opt/renamed.xml", "RHEL-9")]
)
@pytest.mark.parametrize(("name", "system"), OTHERS.items())
def test_another_system_is_refused_by_name_and_never_gets_content_for_rhel_9(name, system, named):
    with pytest.raises(UsageError) as refusal:
        datastream_for(system, named, pytest.fail)
    assert name in refusal.value.cause
    assert "CentOS Stream and RHEL 9" in refusal.value.cause
    assert "FORGE_CONTENT" in refusal.value.cure


def test_another_rebuild_is_told_to_name_its_content():
    with pytest.raises(UsageError, match="New") as refusal:
        datastream_for(System("new", ("rhel",), "New", "9"), None, pytest.fail)
    assert "FORGE_CONTENT" in refusal.value.cure


@pytest.mark.parametrize("system", [ROCKY_9, ALMA_9, System("new", ("rhel",), "New", "9")])
def test_named_content_stands_on_rhel_9_and_its_rebuilds(system):
    named = NamedContent("/opt/ssg-rhel9-ds.xml", "RHEL-9")
    assert datastream_for(system, named, pytest.fail) == named.path


def test_content_that_was_named_for_another_system_stands_with_a_warning():
    warnings = []
    named = NamedContent("/opt/ssg-rl8-ds.xml", "RHEL-8")
    assert datastream_for(ROCKY_8, named, warnings.append) == named.path
    [warning] = warnings
    assert "Rocky Linux 8.10" in warning


def test_a_systems_name_cannot_steer_the_terminal_or_fill_it():
    said = str(parse_os_release(f'ID=x\nNAME="\x1b[2J{"a" * 5000}"\nVERSION_ID=1'))
    assert "\x1b" not in said
    assert len(said) < 120
