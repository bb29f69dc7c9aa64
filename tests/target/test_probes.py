import time

import pytest

from gemma_forge.settings import load_settings
from gemma_forge.target import probes
from gemma_forge.target.host import Host


@pytest.mark.parametrize(("slow_answers", "failed"), [(1, []), (3, ["app URL"])])
async def test_one_slow_answer_is_not_an_outage(server, monkeypatch, slow_answers, failed):
    async def logged_in(_):
        return None

    monkeypatch.setattr(probes, "PAUSES", (0, 0, 0))
    monkeypatch.setattr(probes, "URL_SECONDS", 1)
    monkeypatch.setattr(probes.Prober, "_log_in", logged_in)
    delays = iter([2] * slow_answers)
    server.pages["/v1/health"] = lambda _: time.sleep(next(delays, 0)) or {}
    settings = load_settings(target="unused", health_url=f"{server.url}/health")
    health = await probes.Prober(Host(settings), settings).check_essentials()
    assert [probe.name for probe in health.failed] == failed
