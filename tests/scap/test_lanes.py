import pytest

from gemma_forge.scap.scanning import lanes
from gemma_forge.scap.scanning.results import SSG_PREFIX

WALKS = [f"{SSG_PREFIX}file_permissions_ungroupowned", f"{SSG_PREFIX}no_files_unowned_by_user"]
SERVICES = [f"{SSG_PREFIX}service_{number}_enabled" for number in range(5)]
USUAL = [f"{SSG_PREFIX}rule_{number}" for number in range(100)]


@pytest.mark.parametrize("count", [0, 1, 2, 100])
@pytest.mark.parametrize("most", [1, 2])
def test_each_rule_is_in_one_lane_and_no_lane_is_empty(count, most):
    dealt = lanes.deal(USUAL[:count], most)
    assert sorted(rule for lane in dealt for rule in lane) == sorted(USUAL[:count])
    assert len(dealt) == min(count, most)
    assert all(dealt)


def test_the_services_go_to_the_lane_with_the_shorter_walk():
    longer, shorter = lanes.deal([*USUAL, *SERVICES, *WALKS], 2)
    assert WALKS[0] in longer
    assert {WALKS[1], *SERVICES} <= set(shorter)
