"""However much is in doubt, the terminal and the report give each reason once."""

from dataclasses import asdict

import pytest

from gemma_forge.on_host.restore.file_restore import UNSEEN
from gemma_forge.on_host.undo import in_doubt
from gemma_forge.protocol.messages.changes import Notice
from tests.support.machine import sound
from tests.support.site import Site

NOTICES = [
    *(Notice(f"/etc/other-{n}", in_doubt.IN_DOUBT, None, left=True) for n in range(76)),
    *(Notice(f"/etc/{name}", UNSEEN, f"/copies/{name}", left=False) for name in ("issue", "motd")),
]


@pytest.fixture
def site(monkeypatch):
    site = Site(monkeypatch, sound("a"))
    site.machine.untold = list(NOTICES)
    return site


def test_each_output_gives_a_reason_once_and_one_long_list_hides_no_other(site):
    ended = site.command("remediate", "--no-model")
    page = site.report().read_text().partition('id="copies"')[2].partition("</section>")[0]

    for output in (ended.stderr, ended.stdout, page):
        shown = " ".join(output.split())
        assert (shown.count(in_doubt.IN_DOUBT), shown.count(UNSEEN)) == (1, 1)
        assert "For each of these 76:" in shown
        assert "/copies/issue" in shown
        assert "/copies/motd" in shown
    assert "and 36 more, in the report" in ended.stdout
    assert all(f"<code>{notice.path}</code>" in page for notice in NOTICES)


def test_the_json_has_each_notice_with_its_reason(site):
    assert site.run()["copies"] == list(map(asdict, NOTICES))
