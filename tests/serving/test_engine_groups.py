from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from serving.benchmark.engine_groups import plan


@given(st.integers(2, 3), st.integers(2, 8), st.integers(3, 20))
def test_waves_fit_are_balanced_and_start_with_the_control(count, engines, room):
    sides = ["candidate", "baseline", "champion"][:count]
    engine_groups = plan(sides, range(engines), room, control=True)
    assert ("control", 0) in engine_groups[0]
    assert max(map(len, engine_groups)) <= room
    everyone = [("control", 0), *((side, number) for side in sides for number in range(engines))]
    assert sorted(member for group in engine_groups for member in group) == sorted(everyone)
    for group in engine_groups:
        counts = Counter(side for side, _ in group)
        assert len({counts[side] for side in sides}) == 1
