import asyncio
import itertools
import ssl
import subprocess
import time

import pytest

from gemma_forge.errors import ForgeError
from gemma_forge.remote import app_url, probes
from gemma_forge.remote.host import Host
from gemma_forge.run.survey import preflight
from gemma_forge.settings import load_settings


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(app_url, "URL_SECONDS", 1)
    monkeypatch.setattr(app_url, "RESTART_SECONDS", 1)
    monkeypatch.setattr(app_url, "STEP_SECONDS", 0.2)


async def asked(server, delays, is_cut_off=None):
    """After one quick answer. A delay of None is a refusal. Returns the fault."""
    delays = itertools.chain([0], delays)

    def page(_):
        if (delay := next(delays, 0)) is None:
            return 503, "starting"
        return time.sleep(delay) or {}

    server.pages["/v1/health"] = page
    url = app_url.AppUrl(f"{server.url}/health")
    assert await url.fault() is None
    fault = await url.fault(is_cut_off)
    return fault and str(fault)


@pytest.mark.parametrize(
    ("delays", "fault"),
    [
        ([2], None),
        ([None, None], None),
        (itertools.repeat(0.7), None),
        (itertools.repeat(2), "no answer within 1 s"),
        (itertools.repeat(None), "HTTP 503"),
    ],
)
async def test_one_slow_answer_or_a_restart_is_not_an_outage(server, quick, delays, fault):
    assert await asked(server, delays) == fault


@pytest.mark.parametrize(
    ("delays", "fault"),
    [([None], None), ([None] * 2, "HTTP 503"), ([2] * 2, "no answer since the network changed")],
)
async def test_after_a_change_to_the_network_the_second_try_decides(server, quick, delays, fault):
    assert await asked(server, delays, lambda: True) == fault


@pytest.fixture
async def behind_a_private_ca():
    """An app's URL. Its CA's certificate is in ca.pem."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    subprocess.run(
        f"{new} -subj /CN=CA -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign && "
        f"{new} -subj /CN=app -keyout app.key -out app.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        shell=True,
        check=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("app.pem", "app.key")

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context) as app:
        yield f"https://127.0.0.1:{app.sockets[0].getsockname()[1]}/"


async def test_a_private_ca_gets_a_cure_that_works(behind_a_private_ca, monkeypatch):
    async def nothing(_):
        return None

    monkeypatch.setattr(probes, "login_fault", nothing)
    monkeypatch.setattr(probes.Prober, "remember", nothing)
    settings = load_settings(target="unused", health_url=behind_a_private_ca)
    prober = probes.prober_for(Host(settings), settings)
    with pytest.raises(ForgeError, match=r"does not trust.*export SSL_CERT_FILE="):
        preflight.refuse_unhealthy(await preflight.first_probes(prober), prober, print)
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    assert str(await preflight.first_probes(prober)) == "all 2 probes passed"
