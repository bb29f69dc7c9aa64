"""No other spelling of a path, and no link to it, passes a guard that refuses the path."""

import subprocess
from pathlib import Path

import pytest

from gemma_forge.errors import RefusalError, UsageError
from gemma_forge.on_host.checkpoint import readiness
from gemma_forge.on_host.checkpoint.claim import SessionConfig
from gemma_forge.remediation.edits import of_text
from gemma_forge.remediation.edits.edit import as_script
from gemma_forge.settings import load_settings

SYSTEM_FOLDERS = ["//etc", "//", "//usr/", "//etc/.", "//srv/../etc", "///etc"]


@pytest.mark.parametrize("path", SYSTEM_FOLDERS)
def test_the_settings_refuse_a_system_folder_as_data_in_any_spelling(path):
    with pytest.raises(UsageError, match=r"FORGE_APP_DATA: .* no change could be restored"):
        load_settings(app_data=f"/srv/app,{path}")


@pytest.mark.parametrize("path", [*SYSTEM_FOLDERS, "/etc", "{here}/link", "etc"])
def test_the_host_takes_no_checkpoint_with_a_system_folder_as_data(path):
    """The Ansible role's `gemma_forge_app_data` reaches the host through no settings."""
    Path("link").symlink_to("/etc")
    with pytest.raises(OSError, match=r"no change could be restored|not a full path"):
        readiness.check(SessionConfig(app_data=[path.format(here=Path.cwd())]), is_first=False)


@pytest.mark.parametrize("path", ["/etc/./passwd", "/./etc/group/.", "/./proc/1/mem"])
def test_the_worker_cannot_edit_a_guarded_file_under_another_spelling(path):
    with pytest.raises(RefusalError, match="not edited by hand"):
        of_text.add_line(path, ["x"])


def test_an_edit_gets_its_files_syntax_check_in_any_spelling():
    plain = of_text.add_line("/etc/sudoers", ["Defaults x"])
    assert of_text.add_line("/etc/./sudoers", ["Defaults x"]) == plain


def test_an_edit_follows_a_link_but_not_to_a_guarded_file():
    def status_through_a_link_to(name):
        Path(name).write_text("a\n")
        (link := Path(f"{len(name)}.conf").absolute()).symlink_to(name)
        script = as_script([of_text.add_line(str(link), ["b"])]).fix
        return subprocess.run(["bash", "-c", script], check=False).returncode

    assert (status_through_a_link_to("plain"), Path("plain").read_text()) == (0, "a\nb\n")
    assert (status_through_a_link_to("shadow"), Path("shadow").read_text()) == (1, "a\n")
