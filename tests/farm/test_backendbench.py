"""BackendBench's suites and implementations."""

import pyarrow
import pytest
import torch
from harness import outcome, request_for
from pyarrow import parquet

from farm.submit.submission import read_task
from farm.tasks.reference import load_task

ADDITIONS = [
    "((T([4, 50], f32), T([4, 50], f32)), {})",
    "((T([4, 50], f32), T([4, 50], f32, stride=(0, 1))), {'alpha': -2})",
    "((T([0, 50], f32), T([], f32)), {})",
]
SUITE = "Operator: aten.relu.default\ncnt: 3, ((T([64], f16),), {})\nOperator: aten.add.Tensor\n"
SUITE += "".join(f"cnt: 1, {call}\n" for call in ADDITIONS * 2)
ADD = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(a, b, out, step, alpha):
    row, at = tl.program_id(0), tl.arange(0, 64)
    x, y = tl.load(a + row * 50 + at, at < 50), tl.load(b + row * step + at, at < 50)
    tl.store(out + row * 50 + at, x + alpha * y, at < 50)

def add__Tensor_kernel_impl(a, b, *, alpha=1):
    out = torch.empty_like(a)
    kernel[(4,)](a, b, out, b.stride(0), alpha)
    return out
"""


def suite(folder, text=SUITE):
    (path := folder / "suite.txt").write_text(text)
    return path


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", "passed"),
        ("x + alpha", "tl.abs(x) + alpha", "rejected L2 numerical"),  # Right on its own inputs.
        ("b.stride(0)", "50", "rejected L2 numerical"),
        ("stride(0), alpha", "stride(0), 1", "rejected L2 numerical"),
    ],
)
def test_an_implementation_is_judged_on_its_operators_calls(bench, tmp_path, old, new, expected):
    record = bench.verify(ADD.replace(old, new), suite(tmp_path))
    assert (outcome(record), record.target_region) == (expected, "aten.add.Tensor"), record.feedback


def test_parquet_gives_the_same_task_as_text(tmp_path):
    rows = [
        {"op_name": "aten.add.Tensor", "args": call, "included_in_benchmark": call in ADDITIONS}
        for call in [*ADDITIONS, "((T([1], f32), 1), {})"]
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "suite.parquet")
    assert read_task(path) == read_task(suite(tmp_path), ADD)


def test_a_long_list_is_sampled_from_its_smallest_call_to_its_largest(tmp_path):
    calls = "".join(f"cnt: 1, ((T([{n}], f32),), {{}})\n" for n in range(2, 1000))
    task = load_task(read_task(suite(tmp_path, f"Operator: aten.relu.default\n{calls}")))
    first, *between, last = (shape.label for shape in task.shapes("cuda", None))
    assert (first, len(set(between)), last) == ("(T([2], f32),)", 254, "(T([999], f32),)")


def test_a_call_keeps_its_layouts_and_types(tmp_path):
    named = "{'dtype': f16, 'device': 'cuda', 'memory_format': torch.preserve_format}"
    text = f"Operator: aten._to_copy.default\ncnt: 1, ((T([2, 3], i32, [1, 2]),), {named})"
    task = load_task(read_task(suite(tmp_path, text)))
    answer = task.build([])(*task.draw(task.shapes("cpu", None)[0], "cpu"))
    assert (answer.dtype, answer.stride()) == (torch.float16, (1, 2))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SUITE.replace("add.Tensor", "sub.Tensor"), "has 2 operators"),
        (SUITE + "anything\n", "line 10"),
        (SUITE + "cnt: 1, ((open('x'),), {})", "open('x') is not a value"),
        (SUITE + "cnt: 1, ((T([2]),), {})", "cannot be read"),
        (SUITE + f"cnt: 1, (([{'1, ' * 2**19}],), {{}})", "limit of 1 MiB"),
        ("Operator: aten.absent.default\ncnt: 1, ((), {})", "no operator aten.absent"),
        ("PAR1 and no more", "Parquet"),
    ],
    ids=range(7),
)
def test_a_suite_that_cannot_be_used_says_why(bench, tmp_path, text, words):
    request = request_for(ADD, suite(tmp_path, text))
    failure = request.failure or bench.task_info(request.task)
    assert failure.verdict == "invalid_task" and words in failure.feedback, failure
