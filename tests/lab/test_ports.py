"""The probe of the ports, on a second web site that no health setting names."""

import pytest

from tests.support.changes import harm_of

pytestmark = pytest.mark.lab

CONF = "/etc/nginx/conf.d/second.conf"
RELOAD = "systemctl reload nginx; sleep 0.5"


async def test_a_second_site_that_closes_or_refuses_is_harm(lab):
    lab.root(
        "install -d /srv/second; echo up > /srv/second/index.html; chmod 644 /srv/second/*\n"
        f"echo 'server {{ listen 8088; root /srv/second; }}' > {CONF}; {RELOAD}"
    )
    try:
        refusing, closed = await harm_of(["chmod 700 /srv/second"], [f"rm {CONF}; {RELOAD}"])
    finally:
        lab.root(f"rm -rf {CONF} /srv/second; {RELOAD}")
    assert "nginx.service: port 8088/tcp answers HTTP 403, where it answered HTTP 200" in refusing
    assert "nginx.service: port 8088/tcp is closed" in closed
