"""With no GPU, a loop that cannot end is rejected, and one that a GPU might end is not."""

import textwrap

import pytest
from harness import SOFTMAX, SOFTMAX_TASK, edited, outcome

STORE = "    tl.store(out_ptr + offsets, weights / tl.sum(weights), columns < width)\n"


def verify(bench, loop, budget_s=60):
    loop = textwrap.indent(f"at = tl.program_id(0) * 0\n{loop}\n", "    ")
    source = edited(SOFTMAX, STORE, loop + STORE)
    return bench.verify(source, SOFTMAX_TASK, profile={"budgets_s": {"L2": budget_s}})


@pytest.mark.parametrize(
    "step",
    ["tl.store(out_ptr + at, tl.load(x_ptr + at))", "step = (at + 1) % 3\n    at = step"],
    ids=["has no step", "goes round"],
)
def test_an_endless_loop_is_rejected(bench, step):
    record = verify(bench, f"while at < width:\n    {step}")
    assert outcome(record) == "rejected L2 timeout", record.feedback
    assert "`while at < width` never ends" in record.feedback


def test_a_loop_may_end_by_way_of_another_variable_or_of_memory(bench):
    loops = """
    turn = at
    while turn < 2:
        while at < 2:
            at += 1
        at, turn = at - 2, turn + 1
    while at < 1:
        turn += 1
        if turn > 5:
            at = 1
    count = out_ptr + tl.program_id(0) * width
    tl.store(count, 0.0)
    while tl.load(count) < 3:
        tl.store(count, tl.load(count) + 1)
    tl.debug_barrier()
    """
    record = verify(bench, textwrap.dedent(loops))
    assert outcome(record) == "passed", record.feedback


def test_a_wait_for_another_program_is_left_to_a_gpu(bench):
    loop = "while at < 1:\n    at = (tl.load(x_ptr, volatile=True) == 1e9).to(tl.int32)"
    assert outcome(verify(bench, loop, budget_s=2)) == "incomplete"
