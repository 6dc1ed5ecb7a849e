"""CUDA kernels, from nvcc's PTX to a finding. One build holds each with its faulty twins."""

import pickle
import struct
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from farm.languages.cuda.recording import ptx_for_proofs
from farm.languages.nvidia.nvcc import Extension
from farm.plans.recorder import Recorder, Valueless
from farm.proofs.prover import Problem, prove
from farm.ptx.flow import flows_in
from farm.ptx.lifting import lifted
from farm.ptx.scalar_ir import Unsupported
from farm.tasks.info import InitArguments
from farm.tasks.tensors import spec_of

SOURCE = Path(__file__).with_name("kernels.cu")
SPECS = pickle.dumps([spec_of(torch.empty(rows, 100)) for rows in (6, 100)])
# Each has its reference, its grid and block, and how its output is made.
KERNELS = {
    "product": (torch.mm, 6, 128, torch.empty_like),
    "softplus": (lambda x, _: F.softplus(x), 2, 64, torch.empty_like),
    "pool": (lambda x, _: F.max_pool2d(x[None], 3, 1, 1)[0], 5, 128, torch.empty_like),
    "column_sums": (lambda x, _: x.sum(0), 6, 32, lambda x: torch.zeros_like(x[0])),
}


@pytest.fixture(scope="module")
def flows():
    sources = {SOURCE.name: SOURCE.read_text()}
    [ptx] = ptx_for_proofs(Extension("kernels", sources, [], [], [], []), "sm_103", SOURCE.parent)
    return flows_in(ptx, sources)


def plan_of(function):
    recorder = Recorder(SPECS)
    return recorder.record(Valueless(lambda _: lambda *x: function(recorder, *x), InitArguments()))


def finding_for(flows, name, fault):
    reference, grid, block, new_output = KERNELS[name]
    [flow] = (flow for symbol, flow in flows.items() if f"{name}ILi{fault}E" in symbol)

    def launch(recorder, x, w):
        out = new_output(x)
        pointers = [struct.pack("<q", recorder.address(tensor)) for tensor in (x, w, out)]
        kernel = lifted(flow, (*pointers, struct.pack("<i", 100)))
        recorder.launch(kernel, (grid, 1, 1, block, 1, 1), [])
        return out

    wanted = plan_of(lambda _, *inputs: reference(*inputs))
    return prove(Problem("", wanted, [plan_of(launch)], {}, frozenset([0]), seconds=10))


@pytest.mark.parametrize("name", KERNELS)
def test_a_right_kernel_is_proved(flows, name):
    finding = finding_for(flows, name, 0)
    assert finding.status == "proved", finding.reasons


@pytest.mark.parametrize(
    ("name", "fault", "name_of_property", "truth"),
    [
        ("product", 1, "in_bounds", False),
        ("product", 2, "equal", False),
        ("product", 3, "equal", False),
        ("softplus", 1, "race_free", False),
        ("softplus", 2, "equal", None),  # By less than float64 shows.
        ("softplus", 3, "all_written", None),
        ("pool", 1, "equal", False),
        ("pool", 2, "equal", False),
        ("pool", 3, "in_bounds", False),
        ("column_sums", 1, "equal", False),
        ("column_sums", 2, "equal", False),
        ("column_sums", 3, "race_free", None),
    ],
)
def test_a_faulty_twin_is_not(flows, name, fault, name_of_property, truth):
    finding = finding_for(flows, name, fault)
    assert getattr(finding, name_of_property) is truth, finding


def test_an_instruction_with_no_model_is_named_with_its_line(flows):
    [flow] = (flow for symbol, flow in flows.items() if "shares" in symbol)
    with pytest.raises(Unsupported, match=r"row\[threadIdx.x\] = x.*\n.*shared memory"):
        lifted(flow, (bytes(8),) * 3 + (bytes(4),))
