import ast
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gemma_forge
from gemma_forge.on_host.attribution.runtime import Runtime
from gemma_forge.on_host.inspection import facts
from gemma_forge.on_host.system import commands, units
from gemma_forge.remote import helper_archive


def is_gone(pid):
    for _ in range(200):
        status = Path(f"/proc/{pid}/stat")
        if not status.exists() or status.read_text().split()[2] == "Z":
            return True
        time.sleep(0.01)
    return False


def test_a_command_that_hangs_is_killed_with_its_children():
    result = commands.run(["bash", "-c", "sleep 600 & echo $!; wait"], 0.5)
    assert result.status == commands.TIMED_OUT
    assert is_gone(int(result.stdout))


def test_a_background_child_neither_blocks_nor_survives():
    result = commands.run(["bash", "-c", "sleep 600 & echo $!"], 30)
    assert result.status == 0
    assert is_gone(int(result.stdout))


def test_a_flood_keeps_only_its_end():
    result = commands.run(["bash", "-c", r"yes | head -c 5000000; printf '\xffend'"])
    assert len(result.stdout) == commands.KEPT_BYTES
    assert result.stdout.endswith("\ufffdend")


def test_the_next_request_cancels_a_command():
    answers = iter([False, False, True])
    result = commands.run(["sleep", "600"], 600, is_cancelled=lambda: next(answers))
    assert result.status == commands.TIMED_OUT


@pytest.mark.parametrize(
    "name", ["shadow", "gshadow-", "ssh_host_rsa_key", "id_ecdsa", "site.key", ".pgpass"]
)
def test_secret_files_are_not_shown_even_through_a_link(tmp_path, name):
    (tmp_path / name).write_text("hunter2")
    (tmp_path / "innocent").symlink_to(name)
    assert facts.inspect("file", f"{tmp_path}/innocent").output.startswith("Not shown")


def test_a_file_is_shown_without_its_prose(tmp_path):
    (tmp_path / "conf").write_text("# About this\n\n#Port 22\nBanner none\n")
    assert facts.inspect("file", f"{tmp_path}/conf").file.lines == ("#Port 22", "Banner none")


def test_a_name_cannot_be_an_option():
    assert facts.inspect("package", "--eval=%(id)").output == "That is not the name of a package."


@pytest.mark.parametrize("package", ["protocol", "engine", "on_host"])
def test_the_helper_needs_only_python_39_and_its_library(package):
    paths = list(Path(gemma_forge.__file__).with_name(package).rglob("*.py"))
    trees = [ast.parse(path.read_text(), feature_version=(3, 9)) for path in paths]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imported = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    imported |= {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names <= {"gemma_forge"}
    assert imported


def test_a_service_that_dbus_starts_and_ends_is_no_difference():
    def host(**states):
        listed = {
            name: units.Unit(now, "", 1, False, [], name == "enabled", False, True, False)
            for name, now in states.items()
        }
        return Runtime({}, listed, {}, {}, {}, {}, False)

    before = host(dispatcher="inactive", hostnamed="active", enabled="active")
    found = before.differences(host(dispatcher="active", hostnamed="inactive", enabled="inactive"))
    assert (found["started"], found["stopped"]) == ([], ["enabled"])


@pytest.mark.python39
def test_the_helper_loads_whole_under_rockys_python(rockys_python):
    Path("helper.pyz").write_bytes(helper_archive.build())
    code = (
        "import sys; sys.path[0] = 'helper.pyz'; "
        "import gemma_forge.on_host.main as m;"
        "assert 'gemma_forge.on_host.server' not in sys.modules;"
        "import gemma_forge.on_host.role.rollout, gemma_forge.on_host.server;"
        "print(m.watchdog._UNIT)"
    )
    assert "ExecStart=" in subprocess.check_output([rockys_python, "-c", code], text=True)


@pytest.mark.python39
def test_a_fix_is_followed_and_taken_back_under_rockys_python(rockys_python):
    Path("conf").write_text("old\n")
    code = (
        "from tests.support.trees import *; change = OpenChange('store');"
        "change.fix('sed -i s/old/new/ conf; echo more >> conf; mkdir a; mv conf a');"
        "shell('echo theirs >> a/conf'); change.reload(); assert change.restore() == []"
    )
    root = str(Path(__file__).parents[2])
    subprocess.run([rockys_python, "-Bc", code], env={"PYTHONPATH": root}, check=True)
    assert Path("conf").read_text() == "old\ntheirs\n"
