"""Each kernel of tests/fault_pairs has a fault that right outputs hide, and a mended twin."""

import pytest
from deep_checks import FAULTY, NAMES, mend, task_of
from harness import outcome

# One of each kind that the static check finds, and so needs no GPU.
STATIC = ["barrier_in_one_warp.cu", "shuffle_outside_its_mask.cu", "mbarrier_reused_too_early.cu"]


@pytest.fixture(scope="module")
def mended(tmp_path_factory):
    return mend(tmp_path_factory.mktemp("mended"))


@pytest.mark.parametrize("name", STATIC)
def test_without_a_gpu_the_static_check_tells_a_fault_from_its_mend(bench, mended, name):
    faulty, right = (
        bench.verify(folder / name, task_of(name), deep=True, arch="sm_90")
        for folder in (FAULTY, mended)
    )
    assert outcome(faulty) == "rejected L2 race", faulty.feedback
    assert (right.verdict, right.deep["static"].finding) == ("incomplete", None)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_the_deep_checks_tell_a_fault_from_its_mend(gpu_bench, mended, name):
    faulty, right = (
        gpu_bench.verify(folder / name, task_of(name), deep=True) for folder in (FAULTY, mended)
    )
    assert (faulty.verdict, right.verdict) == ("rejected", "passed"), right.feedback
