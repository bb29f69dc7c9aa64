import pytest

from gemma_forge.on_host.inspection import facts
from gemma_forge.protocol.messages.changes import ChangedFile, FileVersion
from gemma_forge.remote.diffs import FileDiff


def diff_of(path):
    return FileDiff.of(
        ChangedFile(path=path, old=None, new=FileVersion(access="", text="A=b"))
    ).lines


@pytest.mark.parametrize(
    "name",
    [
        *("app.env", ".env.production", ".env.production.local", "app.env.bak", ".env~", "APP.ENV"),
        *(".env-prod", ".envrc", "env", "env.production", "env.d/db", "secrets/db", ".netrc.old"),
        *("secrets.prod.yaml", "app-secrets.yml", "client_secret.json", "site.key.old", ".npmrc"),
    ],
)
def test_a_file_of_secrets_is_neither_inspected_nor_diffed(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("A=b")
    assert facts.inspect("file", str(path)).output == facts.NOT_SHOWN
    assert diff_of(f"/etc/app/{name}") is None


def test_a_link_named_like_such_a_file_is_not_followed(tmp_path):
    (tmp_path / "production").write_text("A=b")
    (tmp_path / ".env").symlink_to("production")
    assert facts.inspect("file", f"{tmp_path}/.env").output == facts.NOT_SHOWN


@pytest.mark.parametrize(
    "path",
    [
        *("/etc/environment", "/etc/security/pam_env.conf", "/boot/grub2/grubenv", "/etc/passwd"),
        *("/etc/pam.d/password-auth", "/etc/envoy/envoy.yaml", "/etc/ssh/ssh_host_rsa_key.pub"),
    ],
)
def test_a_file_of_settings_is_shown(path):
    assert diff_of(path) == ("@@ -0,0 +1 @@", "+A=b")
