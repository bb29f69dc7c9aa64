"""Pack the product and all that it needs, for a machine with no network (`make bundle`)."""

import argparse
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from email.parser import BytesHeaderParser
from pathlib import Path

import httpx2

from gemma_forge import paths, signatures
from gemma_forge.errors import ForgeError
from gemma_forge.models.embedded import build, weights
from gemma_forge.models.embedded.download import download

ROOT = Path(__file__).parents[2]
NAME = "gemma-forge-bundle"
NEWEST_GLIBC = 34  # Rocky 9's


def add_wheels(bundle: Path) -> None:
    """Add our wheel, and those of uv.lock's versions in builds that Rocky 9 can load too."""
    uv, wheels, listed = os.environ["UV"], bundle / "wheels", bundle / "requirements.txt"
    export = [uv, "export", "--locked", "--no-dev", "--no-emit-project", "--no-header"]
    listed.write_bytes(subprocess.check_output(export, cwd=ROOT))
    tags = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(NEWEST_GLIBC, 4, -1))]
    fetch = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    fetch += [f"--platform={tag}_{platform.machine()}" for tag in tags]
    subprocess.run([*fetch, "--dest", wheels, "--requirement", listed], check=True)
    subprocess.run([uv, "build", "--quiet", "--wheel", "--out-dir", wheels], cwd=ROOT, check=True)
    (wheels / ".gitignore").unlink(missing_ok=True)
    (bundle / "python-version").write_text(f"{sys.version_info.major}.{sys.version_info.minor}\n")


def add_llama(bundle: Path) -> None:
    """Add llama.cpp's source, and this machine's build of it if there is one.

    The build suits only a CPU with the same features, so those are listed beside it.
    """
    folder = bundle / "cache" / build.RELEASE
    download(build.SOURCE_URL, folder / "source.tar.gz", build.SOURCE_SHA256)
    built, cpu = paths.cache_dir() / build.RELEASE / "llama-server", Path("/proc/cpuinfo")
    if built.exists() and (
        flags := re.search(r"(?m)^(?:flags|Features)\s*: (.*)", cpu.read_text())
    ):
        shutil.copy(built, bundle)
        (bundle / "llama-server.needs").write_text("\n".join(flags[1].split()) + "\n")


def add_model(bundle: Path, named: str | None) -> None:
    """Add the model, at the path in the cache where the product looks for that name."""
    models = paths.cache_dir() / "models"
    models.mkdir(parents=True, exist_ok=True)
    first = weights.get(named, models, print).path
    folder = first.parent.relative_to(models) if first.is_relative_to(models) else Path()
    (place := bundle / "cache/models" / folder).mkdir(parents=True)
    stem = re.sub(r"-\d+-of-\d+$", "", first.stem)
    for part in {first, *first.parent.glob(f"{stem}-*-of-*.gguf")}:
        (place / part.name).symlink_to(part.resolve())
    (bundle / "model").write_text(f"models/{folder / first.name}\n")


def components(sums: dict[Path, str]) -> Iterator[dict[str, object]]:
    """Yield the SBOM's entry for each wheel, model and copy of llama.cpp."""
    for path, digest in sums.items():
        hashes: dict[str, object] = {"hashes": [{"alg": "SHA-256", "content": digest}]}
        if path.suffix == ".whl":
            yield about_wheel(path) | hashes
        elif path.suffix == ".gguf":
            yield {"type": "machine-learning-model", "name": path.name, **hashes}
        elif path.name in ("source.tar.gz", "llama-server"):
            about = {"name": f"llama.cpp ({path.name})", "version": build.RELEASE}
            yield {"type": "application", "licenses": [{"expression": "MIT"}], **about, **hashes}


def about_wheel(path: Path) -> dict[str, object]:
    """Return a wheel's entry in the SBOM, from its metadata."""
    with zipfile.ZipFile(path) as wheel:
        [own] = [n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
        said = BytesHeaderParser().parsebytes(wheel.read(own))
    name, version = re.sub(r"[-_.]+", "-", said["Name"]).lower(), said["Version"]
    classed = [c.split(" :: ")[-1] for c in said.get_all("Classifier", []) if "License ::" in c]
    stated = said["License-Expression"] or " or ".join(classed) or str(said["License"] or "")[:80]
    licenses = {"licenses": [{"license": {"name": stated}}]} if stated else {}
    purl = f"pkg:pypi/{name}@{version}"
    return {"type": "library", "name": name, "version": version, "purl": purl, **licenses}


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(bundle: Path, output: Path) -> None:
    """Add the SBOM and the checksums, and write the tar file with its own checksum."""
    sums = {path: sha256(path) for path in sorted(bundle.rglob("*")) if path.is_file()}
    sbom = {"bomFormat": "CycloneDX", "specVersion": "1.5", "components": [*components(sums)]}
    (sbom_file := bundle / "sbom.cdx.json").write_text(json.dumps(sbom, indent=1) + "\n")
    sums[sbom_file] = sha256(sbom_file)
    lines = (f"{digest}  {path.relative_to(bundle)}\n" for path, digest in sums.items())
    (bundle / "SHA256SUMS").write_text("".join(lines))
    with tarfile.open(output, "w", dereference=True) as tar:
        tar.add(
            bundle, NAME, filter=lambda e: e.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )
    Path(f"{output}.sha256").write_text(f"{sha256(output)}  {output.name}\n")
    Path(f"{output}.sha256.sig").unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser("make bundle", description=__doc__)
    about = "also pack the embedded model, or the one that FORGE_LLM_MODEL would call NAME"
    parser.add_argument("--model", nargs="?", const="", metavar="NAME", help=about)
    parser.add_argument("--output", type=Path, default=ROOT / "dist" / f"{NAME}.tar")
    parser.add_argument("--sign", type=Path, metavar="KEY", help="sign it with this OpenSSH key")
    given = parser.parse_args()
    given.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=given.output.parent) as scratch:
        (bundle := Path(scratch).absolute() / NAME).mkdir()
        if given.model is not None:
            add_model(bundle, given.model or None)
        add_wheels(bundle)
        add_llama(bundle)
        for name in ("infra/bundle/install.sh", "README.md", ".env.example"):
            shutil.copy(ROOT / name, bundle)
        for name in ("docs", "infra/vllm", "infra/systemd"):
            shutil.copytree(ROOT / name, bundle / name)
        seal(bundle, given.output)
    print(f"Wrote {given.output}, {given.output.stat().st_size >> 20} MB, and its .sha256.")
    if given.sign:
        sums = Path(f"{given.output}.sha256")
        Path(f"{sums}.sig").write_bytes(signatures.sign(sums.read_bytes(), given.sign))
        print(f"Signed it in {sums}.sig.")


if __name__ == "__main__":
    try:
        main()
    except (ForgeError, OSError, httpx2.HTTPError, subprocess.CalledProcessError) as error:
        sys.exit(f"No bundle was made. {error}")
