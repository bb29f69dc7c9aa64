import struct
import subprocess
import sys
from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.models.probing import gguf_header
from tests.support.cli import forge
from tests.support.model_files import GEMMA, header, string

START = b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + string("key")


def read(data, size=None):
    with open("m.gguf", "wb") as file:
        file.write(data)
        file.truncate(size)
    return gguf_header.read(Path("m.gguf"))


def test_probe_reports_the_switch_and_an_outdated_template_of_a_13_gb_file():
    read(header(GEMMA, words=262_144), 13 << 30)
    ended = forge("probe", "m.gguf")
    assert ended.status == 0
    assert "Gemma 4, outdated; thinking switch: enable_thinking" in ended.stdout
    assert "--chat-template-file" in ended.stdout


def test_probing_a_file_loads_none_of_the_slow_libraries():
    code = "import sys, gemma_forge.cli.main, gemma_forge.cli.probe_file; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"google", "openai", "asyncssh", "numpy"} & set(loaded) == set()


def test_a_header_cut_at_any_point_is_refused():
    whole = header()
    assert not read(whole).template.is_outdated
    for length in range(len(whole)):
        with pytest.raises(UsageError, match=r"truncated|not a GGUF"):
            read(whole[:length])


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 1 << 60), "oversized"),
        (START + struct.pack("<IQ", 8, 1 << 32), "oversized"),
        (START + struct.pack("<IIQ", 9, 8, 1 << 30), "oversized"),
        (START + struct.pack("<IIQ", 9, 0, 1 << 30), "oversized"),
        (START + struct.pack("<IIQQ", 9, 8, 2, (1 << 64) - 1), "truncated"),
        (START + struct.pack("<IIQ", 9, 9, 1), "unknown type"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 1), "version"),
    ],
)
def test_a_header_that_claims_too_much_is_refused_even_in_a_huge_file(data, fault):
    with pytest.raises(UsageError, match=fault):
        read(data, 13 << 30)
