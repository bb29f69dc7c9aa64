"""Models from a folder, and from a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest

from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.models.embedded import download, weights
from tests.support.model_files import header, write_checkpoint

MODEL = header() + bytes(200_000)
CACHE = Path("cache")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        repository, _, name = (
            path.removeprefix("/api/models").strip("/").partition("/resolve/main/")
        )
        files = hub.repositories.get(repository)
        if not isinstance(files, dict):
            return self.send_error(files or 403)
        listing = [
            {
                "rfilename": n,
                "lfs": {"sha256": hashlib.sha256(d).hexdigest(), "size": 1, "pointerSize": 1},
            }
            for n, d in files.items()
        ]
        data = files[name] if name else json.dumps({"id": repository, "siblings": listing}).encode()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        hub.starts += [start] if name else []
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        self.wfile.write(data[start : hub.stall_at if name else None])
        return name and hub.stall_at and hub.over.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories, server.starts, server.stall_at = {}, [], None
        server.over = threading.Event()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        files = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(download, "PAUSES", ())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def get(named=None, say=print):
    return weights.get(named, CACHE, say)


def test_gemma_is_the_default_and_is_fetched_once(hub):
    names = ("README.md", "mmproj-Q4_0.gguf", "g-Q8_0.gguf", "g-Q4_K_M.gguf")
    hub.repositories[weights.GEMMA_REPOSITORY] = dict.fromkeys(names, MODEL)
    assert get().name == "g-Q4_K_M"
    hub.repositories[weights.GEMMA_REPOSITORY] = 500
    assert get().path.read_bytes() == MODEL


def test_a_refusal_brings_the_small_model_and_says_so(hub):
    write_checkpoint(Path("source"))
    hub.repositories[weights.SMALL_REPOSITORY] = {
        p.name: p.read_bytes() for p in Path("source").iterdir()
    }
    said = []
    small = get(say=said.append)
    assert (small.name, small.server_options[0]) == ("SmolLM3-3B-Q4_0", "--chat-template-file")
    assert "refused Gemma 4" in said[-1]


def test_a_hub_outage_is_no_reason_to_settle_for_the_small_model(hub):
    hub.repositories[weights.GEMMA_REPOSITORY] = 500
    with pytest.raises(ForgeError, match="could not be fetched"):
        get()


@pytest.mark.parametrize("named", ["o/r:q8_0", "o/r/Q8/m-Q8_0-00001-of-00002.gguf"])
def test_a_named_quant_comes_with_all_its_parts(hub, named):
    parts = [f"m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    hub.repositories["o/r"] = dict.fromkeys(["m-Q4_0.gguf", *(f"Q8/{p}" for p in parts)], MODEL)
    assert get(named).path.name == parts[0]
    assert sorted(path.name for path in (CACHE / "o/r").iterdir()) == parts


def test_a_stalled_download_times_out_and_the_next_run_goes_on(hub, monkeypatch):
    monkeypatch.setattr(download, "SILENCE_SECONDS", 0.5)
    hub.repositories["o/r"], hub.stall_at = {"m.gguf": MODEL}, 100_000
    with pytest.raises(ForgeError, match="goes on where it ended"):
        get("o/r")
    hub.stall_at = None
    assert get("o/r").path.read_bytes() == MODEL
    assert hub.starts == [0, 100_000, 100_000]


def test_a_download_that_does_not_add_up_is_thrown_away(hub):
    hub.repositories["o/r"] = {"m.gguf": MODEL}
    (CACHE / "o/r").mkdir(parents=True)
    (CACHE / "o/r/m.gguf.partial").write_bytes(b"an older revision")
    with pytest.raises(ForgeError, match="wrong checksum"):
        get("o/r")
    assert get("o/r").path.read_bytes() == MODEL


def test_a_file_or_a_folder_with_one_model_needs_no_hub():
    Path("models").mkdir()
    for name in ("a.GGUF", "mmproj-a.gguf"):
        Path("models", name).write_bytes(MODEL)
    assert get("models").path == get("models/a.GGUF").path == Path("models/a.GGUF")
    Path("models/b.gguf").write_bytes(MODEL)
    with pytest.raises(UsageError, match=r"a\.GGUF, b\.gguf"):
        get("models")


@pytest.mark.parametrize(
    ("named", "told"),
    [
        ("models/typo.gguf", "no model file"),
        ("o/safetensors", "no GGUF model"),
        ("o/r:Q2_K", "m-Q4_0.gguf"),
        ("o/gated", "HF_TOKEN"),
    ],
)
def test_a_name_that_leads_to_no_model_says_what_would(hub, named, told):
    hub.repositories = {"o/safetensors": {"config.json": b"{}"}, "o/r": {"m-Q4_0.gguf": MODEL}}
    with pytest.raises(UsageError, match=told):
        get(named)
