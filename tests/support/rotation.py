"""Divide the slow lab tests into slices, of which CI runs one, chosen by the commit."""

SLICE_MINUTES = 2
MOST_MINUTES = 4  # with a longer test, CI would take more than half an hour
USUAL_MINUTES = 0.4  # a longer test says so: @pytest.mark.slow(minutes=2)


def slices(minutes_by_test):
    """Put each test into exactly one slice. A test that is longer than a slice gets its own."""
    made = []
    for test, minutes in sorted(minutes_by_test.items(), key=lambda pair: (-pair[1], pair[0])):
        with_room = (one for one in made if sum(one.values()) + minutes <= SLICE_MINUTES)
        if (chosen := next(with_room, None)) is None:
            made.append(chosen := {})
        chosen[test] = minutes
    return [set(one) for one in made]


def of_commit(items, commit):
    """Return the ids of the slow lab tests among pytest's items whose turn it is."""
    minutes = {
        item.nodeid: slow.kwargs.get("minutes", USUAL_MINUTES)
        for item in items
        if (slow := item.get_closest_marker("slow"))
        and item.get_closest_marker("lab")
        and not item.get_closest_marker("vm")
    }
    made = slices({test: own for test, own in minutes.items() if own <= MOST_MINUTES}) or [set()]
    return made[int(commit, 16) % len(made)]
