import asyncio
import ssl
import subprocess
import time

import pytest

from gemma_forge.errors import ForgeError
from gemma_forge.run import preflight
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

    monkeypatch.setattr(probes.Prober, "_log_in", nothing)
    monkeypatch.setattr(probes.Prober, "remember", nothing)
    settings = load_settings(target="unused", health_url=behind_a_private_ca)
    prober = probes.Prober(Host(settings), settings)
    with pytest.raises(ForgeError, match=r"does not trust.*export SSL_CERT_FILE="):
        preflight.refuse_unhealthy(await preflight.first_probes(prober), prober, print)
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    assert str(await preflight.first_probes(prober)) == "all 2 probes passed"
