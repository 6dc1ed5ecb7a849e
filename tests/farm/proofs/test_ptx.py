"""CUDA kernels, from nvcc's PTX to a finding. One build holds each with its faulty twins."""

import cuda_mutants
import pytest
from cuda_mutants import KERNELS, SOURCE, Kernel

from farm.ptx.lifting import lifted
from farm.ptx.scalar_ir import Unsupported


@pytest.fixture(scope="module")
def flows():
    return cuda_mutants.flows_of(SOURCE.parent, SOURCE.name)


def finding_for(flows, name, fault):
    [flow] = (flow for symbol, flow in flows.items() if f"{name}ILi{fault}E" in symbol)
    return cuda_mutants.finding_for(flow, KERNELS[name])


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
        ("tiles", 1, "race_free", False),
        ("tiles", 2, "race_free", False),
        ("tiles", 3, "equal", False),
        ("softmax", 1, "race_free", False),
        ("softmax", 2, "equal", False),
        ("softmax", 3, "race_free", False),
        ("shuffles", 1, "equal", None),
        ("shuffles", 2, "equal", False),
        ("shuffles", 3, "equal", None),
        ("butterfly", 1, "equal", False),
        ("butterfly", 2, "equal", False),
        ("butterfly", 3, "equal", None),
        ("scan", 1, "race_free", False),
        ("scan", 2, "in_bounds", False),
        ("scan", 3, "race_free", None),
        ("warp", 1, "race_free", False),
        ("warp", 2, "race_free", False),
        ("warp", 3, "equal", False),
        ("atomics", 1, "race_free", False),
        ("atomics", 2, "equal", None),
        ("atomics", 3, "equal", None),
        ("staged", 1, "race_free", False),
        ("staged", 2, "equal", False),
        ("staged", 3, "equal", None),
    ],
)
def test_a_faulty_twin_is_not(flows, name, fault, name_of_property, truth):
    finding = finding_for(flows, name, fault)
    assert getattr(finding, name_of_property) is truth, finding


@pytest.mark.parametrize(
    ("name", "block", "words"),
    [("misaligned", 50, "8 bytes"), ("stale", 50, "read-only cache"), ("too_wide", 2048, "larger")],
)
def test_what_a_gpu_would_not_do_as_written_is_not_proved(flows, name, block, words):
    [flow] = (flow for symbol, flow in flows.items() if name in symbol)
    finding = cuda_mutants.finding_for(flow, Kernel(lambda x, _: x, 6, block))
    assert finding.status == "unknown" and words in finding.reasons[0], finding


def test_an_instruction_with_no_model_is_named_with_its_line(flows):
    [flow] = (flow for symbol, flow in flows.items() if "looks_up" in symbol)
    with pytest.raises(Unsupported, match=r"= table\[n\].*\n.*constant memory"):
        lifted(flow, (bytes(8),) * 3 + (bytes(4),), 0)


def test_no_wrong_mutant_of_a_sample_is_proved():
    outcomes = set(cuda_mutants.judge(cuda_mutants.mutants()[:30]))
    assert "wrong, proved" not in outcomes
    assert {"wrong, differs", "not seen to be wrong, proved"} <= outcomes
