from hypothesis import given
from hypothesis import strategies as st

from tests.support import rotation


@given(st.dictionaries(st.text(max_size=4), st.floats(0.1, 10)))
def test_every_slow_test_is_in_one_slice_and_only_a_single_test_overruns_it(minutes):
    made = rotation.slices(minutes)
    assert sorted(test for one in made for test in one) == sorted(minutes)
    for one in made:
        assert len(one) == 1 or sum(map(minutes.get, one)) <= rotation.SLICE_MINUTES + 1e-9
