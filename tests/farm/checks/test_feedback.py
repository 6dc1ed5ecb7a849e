import pytest
from harness import outcome
from programs import elementwise, task

DOUBLE = task("x * 2")


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (elementwise("x * 2, i % 256 < 250"), ["never written: check", "last 6 of 256 columns"]),
        (elementwise("x * 2 + 0 * w", extra="torch.empty(256).cuda()"), ["allocated and never"]),
        (elementwise("x * 2 + 0 * tl.load(x_ptr + i + 1)"), ["outside the bounds", "last row"]),
        (elementwise("x * 2 * (tl.exp(x) / tl.exp(x))"), ["NaN is computed", "values times 30"]),
        (elementwise("x * 2 + tl.exp(x - 80) * 1e-30 * tl.exp(x - 80)"), ["It overflowed"]),
    ],
    ids=["unwritten", "uninitialised", "out of bounds", "inf / inf", "inf"],
)
def test_the_causes_of_a_value_that_is_not_finite_are_told_apart(bench, candidate, words):
    record = bench.verify(candidate, DOUBLE)
    assert outcome(record) == "rejected L2 numerical"
    assert all(word in record.feedback for word in words), record.feedback


def test_a_crash_inside_a_library_shows_the_librarys_frames(bench):
    candidate = elementwise("x * 2", before="__import__('einops').rearrange(x, 'a b c -> a b c')")
    record = bench.verify(candidate, DOUBLE)
    assert outcome(record) == "rejected L2 crash"
    assert "\nin einops/einops.py, line " in record.feedback


def test_a_verdict_that_only_lacks_a_time_says_that_the_kernel_is_right(bench):
    record = bench.verify(elementwise("x * 2"), DOUBLE, until="L3")
    assert record.verdict == "incomplete"
    assert record.feedback.startswith("right on 20 inputs")


def test_a_reused_output_buffer_is_flagged_for_an_imported_task(bench):
    reusing = elementwise("x * 2").replace(
        'torch.empty(8, 256, device="cuda")', "vars(self).setdefault('out', torch.empty_like(x))"
    )
    record = bench.verify(reusing, DOUBLE)
    assert outcome(record) == "passed", record.feedback
    assert "reuses the buffer" in record.l2.flags[0]
    assert bench.verify(elementwise("x * 2"), DOUBLE).l2.flags == []


POOL = "from concurrent.futures import ThreadPoolExecutor\nPOOL = ThreadPoolExecutor(1)\n"


@pytest.mark.parametrize(
    ("value", "in_thread", "expected"),
    [("x", "x.sin() ** 2", "rejected L2 no_kernel"), ("x * x", "x.sin()", "passed")],
    ids=["all of it", "a part"],
)
def test_torchs_work_in_another_thread_is_seen(bench, value, in_thread, expected):
    candidate = elementwise(value, before=f"POOL.submit(lambda: {in_thread}).result()") + POOL
    assert outcome(bench.verify(candidate, task("x.sin() ** 2"))) == expected
