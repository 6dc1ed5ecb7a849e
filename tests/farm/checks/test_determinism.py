"""What a task may require of repeated calls. test_fault_pairs.py has the GPU's part."""

import pytest
from harness import EXAMPLES, ROOT, SOFTMAX, SOFTMAX_TASK, edited, outcome, softmax_that

# A shift changes only how a softmax rounds.
NOISY = softmax_that("self.calls = getattr(self, 'calls', 0) + 1\nx = x + self.calls % 7 * 1e-3")
RMS_NORM = EXAMPLES / "good/rms_norm.py"


def requiring(requirement):
    return f"{SOFTMAX_TASK.read_text()}\nREQUIRES = {requirement!r}\n"


def test_a_task_can_require_the_same_bits(bench):
    record = bench.verify(SOFTMAX, requiring("bit-exact"), deep=True)
    assert (outcome(record), record.deep["determinism"].outputs) == ("passed", "bit-exact")

    record = bench.verify(NOISY, requiring("bit-exact"), deep=True)
    assert outcome(record) == "rejected L2 race"
    assert record.deep["determinism"].outputs == "rounding noise"
    assert record.feedback.startswith("the task requires bit-exact outputs")


@pytest.mark.parametrize("requirement", ["exact", "batch-invariant", True])
def test_a_requirement_that_the_task_cannot_have_is_named(bench, requirement):
    record = bench.verify(SOFTMAX, requiring(requirement))
    assert record.verdict == "invalid_task"
    assert f"it requires {requirement!r}: choose from bit-exact" in record.feedback


@pytest.mark.slow
@pytest.mark.parametrize(("nudge", "expected"), [(0, "passed"), (1e-4, "rejected L2 race")])
def test_a_region_can_require_the_same_bits_at_every_batch_size(bench, nudge, expected):
    source = edited(RMS_NORM, "x * scale", f"x * (1 + {nudge} * (tl.num_programs(0) > 1)) * scale")
    record = bench.verify(source, ROOT / "tests/fault_pairs/tasks/batch_invariant.py", deep=True)
    assert outcome(record) == expected, record.feedback
    assert expected == "passed" or "requires batch invariance" in record.feedback
