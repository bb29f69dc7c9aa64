import io
import json
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from gemma_forge import signatures
from gemma_forge.errors import ForgeError
from gemma_forge.export import package, verification
from gemma_forge.protocol.results import Result
from tests.support.machine import sound
from tests.support.site import Site
from tests.support.stig import small_manual

HASH = "grub.pbkdf2.sha512.10000.AB12.61DE2D13"


@pytest.fixture
def site(monkeypatch):
    Path("site.yaml").write_text(f"boot_password_hash: {HASH}\n")
    monkeypatch.setenv("FORGE_SITE", "site.yaml")
    site = Site(monkeypatch, sound("a") | {"hard": None})
    site.run()
    for name in ("key", "other"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
    Path("signers").write_text(f"isso {Path('key.pub').read_text()}", "utf-8-sig", newline="\r\n")
    return site


def export(site, *flags, form="package"):
    stig = small_manual(*site.stig_ids.values())
    return site.command("export", "--format", form, "--stig", stig, "--output", "p.zip", *flags)


def members():
    with zipfile.ZipFile("p.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def faults(data, signers="signers"):
    Path("p.zip").write_bytes(data)
    try:
        return " ".join(verification.verify(Path("p.zip"), signers and Path(signers)).faults)
    except ForgeError as error:
        return error.cause


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_sha256sum_and_ssh_keygen_alone_can_check_a_package(site):
    assert not export(site, "--sign", "key").error
    ended = site.command("verify", "p.zip", "--signers", "signers")
    assert (ended.exit_code, "signed by isso" in ended.stdout) == (0, True)

    zipfile.ZipFile("p.zip").extractall("p")
    check = (
        'echo "isso $(cat ../key.pub)" > ../plain && sha256sum --check --strict SHA256SUMS && '
        "ssh-keygen -Y verify -f ../plain -I isso -n gemma-forge -s SHA256SUMS.sig < SHA256SUMS"
    )
    subprocess.run(["bash", "-c", check], cwd="p", check=True)
    assert {"poam.xlsx", "report.html", "site.yaml", "checklist.ckl"} < members().keys()
    assert not any(HASH.encode() in data for data in members().values())


def test_a_changed_byte_in_any_file_is_named_also_in_a_zip_that_is_sound(site):
    export(site, "--sign", "key")
    whole = members()
    for name, data in whole.items():
        for at in (0, len(data) // 2, len(data) - 1):
            assert name in faults(package.packed(whole | {name: flipped(data, at)}))


def test_every_byte_of_a_signature_counts(site):
    signature = signatures.sign(b"sums", Path("key"))
    for at in range(len(signature)):
        with pytest.raises(signatures.BadSignatureError):
            signatures.check(b"sums", flipped(signature, at), Path("signers"))


def test_a_key_in_an_agent_signs_and_a_quoted_name_is_allowed(monkeypatch):
    subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", "key"], check=True)
    Path("signers").write_text(f'"The ISSO" {Path("key.pub").read_text()}')
    with subprocess.Popen(["ssh-agent", "-D", "-a", "socket"], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()  # it listens now
            monkeypatch.setenv("SSH_AUTH_SOCK", "socket")
            subprocess.run(["ssh-add", "-q", "key"], check=True)
            Path("key").unlink()
            signature = signatures.sign(b"sums", Path("key.pub"))
        finally:
            agent.terminate()
    assert signatures.check(b"sums", signature, Path("signers")).startswith("The ISSO, with the")


def test_every_byte_of_the_zip_around_the_files_counts(site):
    export(site)
    data, listed = Path("p.zip").read_bytes(), zipfile.ZipFile("p.zip")
    first = listed.infolist()[0]
    assert faults(data, None) == ""
    for at in range(first.header_offset, first.header_offset + 30 + len(first.filename)):
        assert first.filename in faults(flipped(data, at), None)
    for at in (*range(listed.start_dir, listed.start_dir + 60), *range(len(data) - 22, len(data))):
        assert faults(flipped(data, at), None)
    assert faults(data + b"\0", None)


def test_a_signature_must_be_there_and_by_an_allowed_key(site):
    export(site, "--sign", "other")
    assert "which signers does not allow" in faults(Path("p.zip").read_bytes())
    export(site)
    assert "nobody has signed" in faults(Path("p.zip").read_bytes())
    assert "cannot sign with nokey" in export(site, "--sign", "nokey").error.cause


def test_the_signers_public_key_can_stand_for_a_file_of_allowed_signers(site):
    export(site, "--sign", "key")
    assert (
        "signed by key.pub, with" in site.command("verify", "p.zip", "--signers", "key.pub").stdout
    )
    assert "which other.pub does not allow" in faults(Path("p.zip").read_bytes(), "other.pub")


def test_a_status_that_the_scan_contradicts_fails_also_with_a_good_signature(site):
    export(site)
    files = {name: data for name, data in members().items() if name != package.SUMS}
    files[package.CKLB] = files[package.CKLB].replace(b'"open"', b'"not_a_finding"')
    said = faults(package.sealed(files, Path("key")))
    assert f"checklist.cklb: {site.stig_ids['hard']} is not_a_finding, but hard fails" in said


def test_a_path_that_leaves_the_folder_and_an_oversized_package_are_refused(site):
    assert "'../x' is no plain path" in faults(package.sealed({"../x": b"x"}, None))
    with zipfile.ZipFile(
        bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("zeros", bytes(verification.LARGEST + 1))
    assert "more than any package" in faults(bomb.getvalue())


@pytest.mark.parametrize("form", ["cklb", "package"])
@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [("scan", '"hard": "fail"', '"hard": "pass"'), ("rules", "RHEL-09-000001", "RHEL-09-000009")],
)
def test_a_record_that_disagrees_with_its_arf_is_not_exported(site, form, kind, old, new):
    with closing(sqlite3.connect("state/runs.sqlite")) as record, record:
        record.execute(
            "UPDATE events SET data = replace(data, ?, ?) WHERE kind = ?", (old, new, kind)
        )
    assert "disagrees with the scanner's own file" in export(site, form=form).error.cause
    assert not Path("p.zip").exists()


def test_without_its_arf_a_checklist_says_so_and_a_package_is_refused(site):
    next(Path("state").glob("*.arf.xml.gz")).unlink()
    assert "is missing" in export(site).error.cause
    assert "No ARF of that scan" in site.checklist()["a"]["finding_details"]


def test_what_disas_text_makes_a_finding_is_not_called_not_applicable(monkeypatch):
    site = Site(monkeypatch, sound("home", "gnome", "a"))
    site.stig_ids |= {"home": "RHEL-09-231045", "gnome": "RHEL-09-271010"}
    site.machine.stig_ids = {name: [stig_id] for name, stig_id in site.stig_ids.items()}
    site.machine.state["results"] |= dict.fromkeys(["home", "gnome"], Result.NOT_APPLICABLE)
    site.run()
    found = site.checklist()
    assert (found["home"]["status"], found["gnome"]["status"]) == ("open", "not_applicable")
    assert "needs a file system of its own" in found["home"]["comments"]
    assert json.loads(site.command("status", "--json").stdout)["hosts"][0]["open"]["cat_2"] == 1


def test_the_package_has_the_site_file_without_its_secrets(site):
    Path("site.yaml").write_text(f"boot_password_hash: {HASH}\nchecks:\n  db: login hunter2\n")
    assert not export(site).error
    assert members()["site.yaml"] == b"boot_password_hash: left-out\nchecks:\n  db: left-out\n"
