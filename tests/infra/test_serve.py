"""serve.sh, with stand-ins for nvidia-smi and vllm."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gemma_forge.paths import infra
from tests.servers import real_vllm

SERVE = infra("vllm") / "scripts/serve.sh"
L4, BUSY, SMALL = (
    "NVIDIA L4, 23034, 22700, 8.9",
    "NVIDIA L4, 23034, 900, 8.9",
    "T4, 15360, 15000, 7.5",
)
PINNED = re.search(r"\[\$NVFP4\]=(\w{40})", SERVE.read_text())[1]
VLLM = f"""#!{sys.executable}
import json, os, sys, time
json.dump([sys.argv[1:], dict(os.environ)], open(f"started{{os.getpid()}}", "w"))
time.sleep(1)
"""


def serve(gpus, *command, **environment):
    """Returns the finished script, and each server's arguments and environment by its GPUs."""
    listing = "\n".join(f"{index}, {gpu}" for index, gpu in enumerate(gpus))
    Path("Python.h").touch()
    programs = {
        "nvidia-smi": f"#!/bin/sh\n[ $1 ] && echo '{listing}' || echo CUDA Version: ${{CUDA:-13}}",
        "vllm": VLLM,
        "gcc": "#!/bin/sh",
        "python": '#!/bin/sh\necho "${HEADERS:-.}"',
    }
    for name, code in programs.items():
        Path(name).write_text(code)
        Path(name).chmod(0o755)
    here = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "HOME": str(Path.cwd())}
    ended = subprocess.run(
        [SERVE, *command], env=here | environment, capture_output=True, text=True, check=False
    )
    started = [json.loads(path.read_text()) for path in Path().glob("started*")]
    return ended, {env["CUDA_VISIBLE_DEVICES"]: (" ".join(argv), env) for argv, env in started}


def test_on_two_l4s_all_share_the_31b():
    ended, servers = serve([L4, L4])
    [(arguments, environment)] = servers.values()
    assert ended.stdout == "FORGE_LLM_BASE_URL=http://127.0.0.1:8000/v1\n"
    assert arguments.startswith("serve nvidia/Gemma-4-31B-IT-NVFP4 --max-model-len 8192 ")
    assert arguments.endswith("--tensor-parallel-size 2 --host 127.0.0.1 --port 8000")
    assert f"--revision {PINNED} " in arguments
    assert "--gpu-memory-utilization" not in arguments
    assert (environment["VLLM_NO_USAGE_STATS"], environment.get("HF_HUB_OFFLINE")) == ("1", None)


def test_the_auditor_gets_e4b_on_a_third_gpu_that_fits():
    ended, servers = serve([SMALL, L4, L4, L4])
    assert {gpus: arguments.split()[1] for gpus, (arguments, _) in servers.items()} == {
        "1,2": "nvidia/Gemma-4-31B-IT-NVFP4",
        "3": "google/gemma-4-E4B-it",
    }
    assert "FORGE_AUDITOR_BASE_URL=http://127.0.0.1:8001/v1" in ended.stdout


@pytest.mark.parametrize(
    ("gpus", "cache"), [([L4, L4], "fp8"), ([L4, "A10G, 23028, 22700, 8.6"], "bfloat16")]
)
def test_the_cache_is_fp8_only_where_every_gpu_can_have_that(gpus, cache):
    [(arguments, _)] = serve(gpus)[1].values()
    assert f"--kv-cache-dtype {cache} " in arguments
    assert "--max-model-len 8192 " in arguments


def test_a_missing_compiler_or_header_is_named_before_anything_starts():
    ended, servers = serve([L4, L4], CC="no-such-cc")
    assert (servers, "no-such-cc is missing" in ended.stderr) == ({}, True)
    ended, servers = serve([L4, L4], HEADERS="/nowhere")
    assert (servers, "needs /nowhere/Python.h" in ended.stderr) == ({}, True)


def test_the_auditors_unit_starts_beside_a_running_31b():
    assert list(serve([BUSY, BUSY, L4], "auditor")[1]) == ["2"]


@pytest.mark.parametrize(
    ("gpus", "command", "told"),
    [
        ([L4], "all", "needs two free GPUs"),
        ([L4, SMALL], "all", "it has 15360 MiB"),
        ([L4, BUSY], "main", "900 of 23034 MiB are free"),
        ([L4, L4], "auditor", "needs a third GPU"),
    ],
)
def test_what_does_not_fit_is_said_before_anything_starts(gpus, command, told):
    ended, servers = serve(gpus, command)
    assert (ended.returncode, servers) == (1, {})
    assert told in ended.stderr


@pytest.mark.parametrize(
    ("parts", "commit", "settings", "offline"),
    [
        ("a", PINNED, {}, None),
        ("ab", PINNED, {}, "1"),
        ("ab", PINNED, {"SERVE_DRAFTER": "on"}, None),
        ("ab", "c0", {}, None),
        ("ab", "c0", {"SERVE_REVISION": "main"}, "1"),
    ],
)
def test_it_is_offline_once_all_of_the_revision_is_there(parts, commit, settings, offline):
    folder = Path(".cache/huggingface/hub/models--nvidia--Gemma-4-31B-IT-NVFP4")
    for name in ("refs", f"snapshots/{commit}"):
        (folder / name).mkdir(parents=True)
    (folder / "refs/main").write_text(commit)
    index = json.dumps({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}})
    names = ["config.json", "tokenizer.json", "model.safetensors.index.json"]
    for name in names + [f"{part}.safetensors" for part in parts]:
        (folder / "snapshots" / commit / name).write_text(index)
    assert serve([L4, L4], **settings)[1]["0,1"][1].get("HF_HUB_OFFLINE") == offline


def test_googles_checkpoint_comes_with_its_drafter():
    [(arguments, _)] = serve([L4, L4], SERVE_MODEL="QAT", SERVE_DRAFTER="on")[1].values()
    drafter = json.loads(re.search(r"--speculative-config ({.*})", arguments)[1])
    assert arguments.split()[1] == "google/gemma-4-31B-it-qat-w4a16-ct"
    assert (drafter["method"], drafter["model"]) == ("mtp", "google/gemma-4-31B-it-assistant")


def test_a_folder_is_served_offline_and_the_users_flags_follow_the_scripts():
    Path("my model").mkdir()
    settings = {"SERVE_MODEL": "./my model", "SERVE_FLAGS": "--seed 1"}
    _, servers = serve([L4, L4], "--", "--max-model-len", "4096", **settings)
    [(arguments, environment)] = servers.values()
    assert arguments.startswith("serve ./my model --max-model-len 8192 ")
    assert "--seed 1 --max-model-len 4096 --host" in arguments
    assert environment["HF_HUB_OFFLINE"] == "1"


def test_a_key_guards_every_path_and_is_on_no_command_line():
    _, servers = serve([L4, L4], SERVE_HOST="192.0.2.7", VLLM_API_KEY="s3cret")
    [(arguments, environment)] = servers.values()
    assert arguments.endswith("--host 192.0.2.7 --port 8000 --middleware require_key.RequireKey")
    assert Path(environment["PYTHONPATH"], "require_key.py").is_file()
    assert "s3cret" not in arguments


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"SERVE_HOST": "192.0.2.7"}, "Set VLLM_API_KEY"),
        ({"SERVE_HOST": "127.example.org"}, "Set VLLM_API_KEY"),
        ({"SERVE_FLAGS": "--api-key=s3cret"}, "--api-key cannot be a flag"),
        ({"SERVE_MODEL": "gemma"}, "Give nvfp4, qat"),
        ({"SERVE_DRAFTER": "maybe"}, "Give on or off"),
    ],
)
def test_an_unsafe_or_unknown_setting_starts_nothing(settings, told):
    ended, servers = serve([L4, L4], **settings)
    assert (ended.returncode, servers, told in ended.stderr) == (1, {}, True)


def test_an_old_driver_stops_the_pinned_wheel_and_only_warns_of_another_build():
    ended, servers = serve([L4, L4], "check", CUDA="12.4")
    assert (ended.returncode, "supports CUDA 12" in ended.stderr) == (0, True)
    own = Path(".cache/gemma-forge", f"vllm-{real_vllm.PIN}", "bin/vllm")
    own.parent.mkdir(parents=True)
    own.symlink_to(Path("vllm").absolute())
    ended, servers = serve([L4, L4], CUDA="12.4")
    assert (servers, "Install driver 580" in ended.stderr) == ({}, True)
