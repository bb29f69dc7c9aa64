"""Adding a live probe takes one new module. The example is the one in docs/internals/code.md."""

import importlib
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gemma_forge.engine.prober import HealthSettings, Prober
from gemma_forge.on_host import probes
from gemma_forge.on_host.handlers import probing
from gemma_forge.on_host.probes import next_boot, next_login, next_restart, registry, service_start
from gemma_forge.protocol import codec
from gemma_forge.protocol.link import Router
from gemma_forge.remote import helper_archive
from tests.support import docs

EXAMPLE = docs.example("on_host/probes/no_login.py")
NAMES = ["next restart", "next boot", "next week's login", "logins allowed"]


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    """Put a module into the package of the probes, for this test only."""

    def add(source):
        Path(tmp_path, "a_new_probe.py").write_text(source)
        importlib.invalidate_caches()

    monkeypatch.setattr(probes, "__path__", [*probes.__path__, str(tmp_path)])
    yield add
    sys.modules.pop(f"{probes.__name__}.a_new_probe", None)
    vars(probes).pop("a_new_probe", None)


class HostWithoutUnits:
    """The real handlers, behind the real codec."""

    def __init__(self):
        claim = SimpleNamespace(held=False)
        handlers = probing.ProbeHandlers(claim, "admin", service_start.RestartedServices())
        self._router = Router(handlers.routes())

    async def ask(self, request):
        kind = request.reply_type()
        return codec.decode(kind, codec.encode(kind, self._router.answer(request)))


async def test_a_new_module_is_a_probe_whose_new_faults_are_harm(add_module, monkeypatch):
    add_module(EXAMPLE.replace("/etc/nologin", "nologin"))
    monkeypatch.setattr(probing.units, "read", dict)
    monkeypatch.setattr(probing, "list_services", lambda _: [])
    monkeypatch.setattr(probing.PortAsker, "ask", lambda *_: ())
    for built_in in (next_restart.NextRestart, next_boot.NextBoot, next_login.NextLogin):
        monkeypatch.setattr(built_in, "faults", lambda *_: ())
    prober = Prober(HostWithoutUnits(), HealthSettings())
    await prober.remember()
    assert str(await prober.check()) == "all 5 probes passed"

    Path("nologin").touch()
    health = await prober.check()
    assert [probe.name for probe in health.probes] == ["units", *NAMES]
    assert health.harm == "logins allowed failed (nologin keeps everyone but root out)"

    await prober.remember()
    assert not (await prober.check()).failed


def test_a_probe_cannot_hide_another_by_taking_its_name(add_module):
    add_module(EXAMPLE.replace("logins allowed", "next boot"))
    with pytest.raises(ValueError, match="two live probes have the name 'next boot'"):
        registry.find_probes()


@pytest.mark.python39
def test_the_hosts_python_finds_a_new_probe_in_the_helpers_archive():
    Path("helper.pyz").write_bytes(helper_archive.build())
    with zipfile.ZipFile("helper.pyz", "a") as archive:
        archive.writestr("gemma_forge/on_host/probes/a_new_probe.py", EXAMPLE)
    program = (
        "import sys; sys.path.insert(0, 'helper.pyz');"
        "from gemma_forge.on_host.probes.registry import find_probes;"
        "print(*(probe.name for probe in find_probes()), sep='\\n')"
    )
    listed = subprocess.check_output(["python3.9", "-I", "-c", program], text=True)
    assert listed.splitlines() == NAMES
