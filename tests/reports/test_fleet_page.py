import json
from pathlib import Path

import pytest

from tests.support import browser
from tests.support.cli import invoke
from tests.support.simulated_fleet import simulate


@pytest.mark.browser
def test_the_page_filters_and_sorts_the_hosts_that_the_json_has():
    simulate(Path("state"), 14, "<img src=//x.invalid>{}")
    told = json.loads(invoke("status", "--json", "--output", "status.html"))
    with browser.opened("status.html") as page:

        def shown():
            return page.locator("#hosts tbody tr:visible b").all_inner_texts()

        assert shown() == [host["name"] for host in told["hosts"]]
        page.click("[data-tag=drifted]")
        assert sorted(shown()) == ["<img src=//x.invalid>1", "<img src=//x.invalid>13"]
        page.click("#clear")
        page.click("#all-findings")
        page.click("#findings tbody tr:nth-child(30)")
        assert len(shown()) == told["shared_findings"][29]["hosts"] < 14
        page.click("#clear")
        page.click("#hosts th:nth-child(3)")
        assert shown()[0] == "<img src=//x.invalid>9"
        page.fill("#search", told["shared_findings"][-1]["stig_id"].lower())
        assert len(shown()) == told["shared_findings"][-1]["hosts"]
