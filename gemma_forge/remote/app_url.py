"""Does the app answer? One slow answer, or a restart, is not an outage."""

import asyncio
import re
import ssl
import time
from collections.abc import Callable

import httpx2

URL_SECONDS = 10
RESTART_SECONDS = 3
FAILED_TRIES = 3
STEP_SECONDS = 0.5  # between two tries of a quick app
UNKNOWN_CA = "its certificate is signed by a CA that this machine does not trust"
_UNKNOWN_ISSUER = re.compile("self.signed certificate|unable to get (local )?issuer certificate")


class AppUrl:
    def __init__(self, url: str) -> None:
        self._url = url
        self._usual_seconds = 1.0  # for its last answer

    async def fault(self, is_cut_off: Callable[[], bool] = bool) -> str | None:
        """A try that hangs does not hold up the next one.

        Once something explains the silence, one more try decides: no restart would end it.
        """
        began, faults = time.monotonic(), list[str]()
        running: set[asyncio.Task[str | None]] = set()
        try:
            while True:
                is_last = bool(faults or running) and is_cut_off()
                running.add(newest := asyncio.create_task(self._fetch()))
                done, running = await asyncio.wait(
                    running,
                    timeout=max(STEP_SECONDS, 4 * self._usual_seconds),
                    return_when=asyncio.FIRST_COMPLETED,
                )
                for fault in sorted((one.result() for one in done), key=bool):
                    if fault is None or fault == UNKNOWN_CA:
                        return fault
                    faults.append(fault)
                is_late = done and time.monotonic() - began >= RESTART_SECONDS
                is_decided = is_last and (newest in done or not done)
                if is_decided or (is_late and len(faults) >= FAILED_TRIES):
                    return faults[-1] if faults else "no answer since the network changed"
                await asyncio.sleep(STEP_SECONDS if done else 0)
        finally:
            for one in running:
                one.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _fetch(self) -> str | None:
        # No proxy: it could answer for an app that is down. The machine's own CAs, for site ones.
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
                    return f"HTTP {response.status_code}"
        except TimeoutError:
            return f"no answer within {URL_SECONDS} s"
        except httpx2.HTTPError as error:
            if _UNKNOWN_ISSUER.search(str(error)):
                return UNKNOWN_CA
            return f"no answer: {str(error) or 'the connection was closed'}"
        self._usual_seconds = time.monotonic() - began
        return None
