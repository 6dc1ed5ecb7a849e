from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from serving.benchmark.engine_groups import plan


@given(st.integers(2, 3), st.integers(2, 8), st.integers(3, 20))
def test_waves_fit_are_balanced_and_start_with_the_control(count, engines, room):
    sides = ["candidate", "baseline", "champion"][:count]
    waves = plan(sides, range(engines), room, control=True)
    assert ("control", 0) in waves[0]
    assert max(map(len, waves)) <= room
    everyone = [("control", 0), *((side, number) for side in sides for number in range(engines))]
    assert sorted(member for wave in waves for member in wave) == sorted(everyone)
    for wave in waves:
        counts = Counter(side for side, _ in wave)
        assert len({counts[side] for side in sides}) == 1
