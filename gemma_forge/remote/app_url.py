"""The probe of the app's URL, made from the controller as a client would make it."""

import asyncio
import re
import ssl
import time
from collections.abc import Callable

import httpx2

from gemma_forge.protocol.faults import Fault, FaultKind

URL_SECONDS = 10  # for one answer
RESTART_SECONDS = 3  # an app may be away for so long
FAILED_TRIES = 3
STEP_SECONDS = 0.5  # between two tries of a quick app
_UNKNOWN_ISSUER = re.compile("self.signed certificate|unable to get (local )?issuer certificate")


class AppUrl:
    """Tells whether the app answers. One slow answer, or a restart, is not an outage."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._usual_seconds = 1.0  # how long its last answer took

    async def fault(self, is_cut_off: Callable[[], bool] | None = None) -> Fault | None:
        """Fetch the URL until it answers or has failed often enough, and return the last fault.

        A try that hangs does not hold up the next one. `is_cut_off` tells whether the change has
        touched the firewall or the network. If so, one more try decides, because no restart of
        the app would end that silence.
        """
        began, faults = time.monotonic(), list[Fault]()
        running: set[asyncio.Task[Fault | None]] = set()
        try:
            while True:
                is_last = bool(faults or running) and is_cut_off is not None and is_cut_off()
                newest = asyncio.create_task(self._fetch())
                running.add(newest)
                done, running = await asyncio.wait(
                    running,
                    timeout=max(STEP_SECONDS, 4 * self._usual_seconds),
                    return_when=asyncio.FIRST_COMPLETED,
                )
                results = [one.result() for one in done]
                if None in results:
                    return None
                for fault in filter(None, results):
                    if fault.kind is FaultKind.UNKNOWN_CA:
                        return fault
                    faults.append(fault)
                is_late = done and time.monotonic() - began >= RESTART_SECONDS
                is_decided = is_last and (newest in done or not done)
                if is_decided or (is_late and len(faults) >= FAILED_TRIES):
                    return faults[-1] if faults else Fault("no answer since the network changed")
                await asyncio.sleep(STEP_SECONDS if done else 0)
        finally:
            for one in running:
                one.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _fetch(self) -> Fault | None:
        # Use no proxy, which could answer for an app that is down. Trust the CAs of this machine,
        # since they include the site's own.
        trust = ssl.create_default_context() if self._url.startswith("https") else False
        client = httpx2.AsyncClient(trust_env=False, verify=trust, timeout=None)
        began = time.monotonic()
        try:
            async with (
                asyncio.timeout(URL_SECONDS),
                client,
                client.stream("GET", self._url) as response,
            ):
                if not response.is_success:
                    return Fault(f"HTTP {response.status_code}")
        except TimeoutError:
            return Fault(f"no answer within {URL_SECONDS} s")
        except httpx2.HTTPError as error:
            if _UNKNOWN_ISSUER.search(str(error)):
                return Fault(kind=FaultKind.UNKNOWN_CA)
            return Fault("no answer", quote=str(error) or "the connection was closed")
        self._usual_seconds = time.monotonic() - began
        return None
