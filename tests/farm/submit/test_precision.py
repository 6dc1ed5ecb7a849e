"""KernelBench's tasks in 16 bits."""

import pytest
import torch
from harness import EXAMPLES, outcome

from farm.schema.config_files import load_options
from farm.submit.submission import Submission, prepare

MODEL = """
import torch
class Model(torch.nn.Module):
    def __init__(self, offset):
        super(Model, self).__init__()
        self.weight, self.offset = torch.nn.Parameter(torch.randn(64)), offset.clone()

    def forward(self, x, rows):
        return (x[rows].float() * self.weight + self.offset.to(x.device)).to(self.weight.dtype)
"""
TASK = f"""{MODEL}
get_inputs = lambda: [torch.randn(8, 64), torch.randperm(8)]
get_init_inputs = lambda: [torch.ones(64)]
"""
CANDIDATE = MODEL.replace("Model", "ModelNew")


def cast(candidate, task, precision):
    options = load_options("rl", precision=precision)
    return prepare(Submission(candidate=candidate, task=task), "batch", options)


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.half), ("bf16", torch.bfloat16)])
def test_inputs_arguments_and_both_models_are_cast(precision, dtype):
    request = cast(CANDIDATE, TASK, precision)
    exec(request.task.source.text, task := {})
    exec(request.candidate.text, candidate := {})
    [offset], (x, rows) = task["get_init_inputs"](), task["get_inputs"]()
    models = task["Model"](offset), candidate["ModelNew"](offset)
    assert {offset.dtype, x.dtype, *(model.weight.dtype for model in models)} == {dtype}
    assert rows.dtype == torch.int64


def test_each_precision_is_a_task_of_its_own():
    keys = {cast(CANDIDATE, TASK, precision).task.key for precision in (None, "fp16", "bf16")}
    assert len(keys) == 3
    assert cast(CANDIDATE, TASK, None).task.source.text == TASK


def test_a_region_keeps_its_own_types():
    file = EXAMPLES / "good/rms_norm.py"
    assert cast(file, None, "fp16").candidate.text == file.read_text()


@pytest.mark.parametrize(
    ("returned", "expected"),
    [("self.weight.dtype", "passed"), ("torch.float", "rejected L2 shape")],
)
def test_a_candidate_is_judged_at_that_precision(bench, returned, expected):
    candidate = CANDIDATE.replace("self.weight.dtype", returned)
    record = bench.verify(candidate, TASK, allow_library=True, precision="bf16")
    assert outcome(record) == expected, record.feedback
