"""Writes outside a tensor, as the interpreter finds them and as a GPU's guards do."""

import pytest
from harness import SOFTMAX, SOFTMAX_TASK, edited, outcome

STORE = "tl.store(out_ptr + offsets, weights / tl.sum(weights), columns < width)"
LAST = "tl.num_programs(0) * width"
ONLY_GUARDS = """
from farm.languages.triton.write_bounds import WriteBounds
WriteBounds.refuse_strays = lambda *_: None
"""


def softmax_that_also(statement):
    return edited(SOFTMAX, STORE, f"{STORE}\n    {statement}")


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (f"tl.store(out_ptr + {LAST}, 1.0)", "past the end of `out_ptr`"),
        ("tl.store(x_ptr - 1, 1.0)", "before the start of `x_ptr`"),
        (f"tl.atomic_add(out_ptr + {LAST} + columns, 0.0, columns < 1)", "past the end of `out"),
        (f"tl.atomic_cas(out_ptr + {LAST}, 0.0, 1.0)", "past the end of `out_ptr`"),
        ("tl.store(out_ptr + 2**40, 1.0)", "softmax wrote far outside every tensor"),
    ],
    ids=["store", "before an input", "adds zero", "swaps nothing", "far away"],
)
def test_the_interpreter_names_a_stray_write(bench, statement, words):
    record = bench.verify(softmax_that_also(statement), SOFTMAX_TASK)
    assert outcome(record) == "rejected L2 memory", record.feedback
    assert words in record.feedback


@pytest.mark.parametrize(
    ("address", "words"),
    [(f"out_ptr + {LAST}", "past the end of its own"), ("x_ptr - 1", "bounds of an input")],
    ids=["output", "input"],
)
def test_the_guards_find_one_unaided(bench, address, words):
    source = softmax_that_also(f"tl.store({address}, 1.0)") + ONLY_GUARDS
    record = bench.verify(source, SOFTMAX_TASK)
    assert outcome(record) == "rejected L2 memory", record.feedback
    assert words in record.feedback


def test_a_tensor_may_be_reached_through_a_table_of_addresses(bench):
    by_address = "out_ptr = tl.load(out_ptr).to(tl.pointer_type(tl.float32))\n    columns = "
    source = edited(SOFTMAX, "columns = ", by_address)
    source = source.replace("(x, out, ", "(x, torch.tensor([out.data_ptr()], device=x.device), ")
    record = bench.verify(source, SOFTMAX_TASK)
    assert outcome(record) == "passed", record.feedback


@pytest.mark.parametrize(
    "store",
    [
        "tl.store(tl.make_block_ptr(row, [width], [1], [0], [BLOCK_K], [0]), y,"
        " boundary_check=[0])",
        "tl.make_tensor_descriptor(row, [width], [1], [BLOCK_K]).store([0], y)",
    ],
    ids=["block pointer", "descriptor"],
)
def test_a_block_may_overhang_its_tensor(bench, store):
    before = "row, y = out_ptr + tl.program_id(0) * width, weights / tl.sum(weights)"
    record = bench.verify(edited(SOFTMAX, STORE, f"{before}\n    {store}"), SOFTMAX_TASK)
    assert outcome(record) == "passed", record.feedback
