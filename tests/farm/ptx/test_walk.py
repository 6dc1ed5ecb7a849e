"""The static check's rules, on what nvcc makes of real kernels."""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.languages.nvidia.nvcc import toolkit
from farm.ptx import walk
from farm.ptx.block import Fault, Launch
from farm.ptx.flow import flows_in

FAULT_PAIRS = Path(__file__).with_name("fault_pairs.cu")
MISSING, UNDEFINED = "but the rest do not come", "the undefined value is stored"
PARTED, LAPPED, STUCK = "at different barriers", "late waiter then misses", "waiting for ever"
ROUND = "going round this barrier"
FAULTS = {
    "shuffle_in_the_bounds_check": f"threads 96-103: waiting here .*{MISSING}.*threads 104-127: at",
    "shuffle_after_an_early_return": f"from line .*{UNDEFINED}\nthread 96: at .*atomicAdd",
    "shuffle_wider_than_its_threads": UNDEFINED,
    "shuffle_wider_than_its_ballot": f"{UNDEFINED}\nthread 103: ",
    "shuffle_outside_its_own_mask": "threads 16-31, 48-63, 80-95, 112-127: not in the mask",
    "shuffle_in_a_ragged_loop": MISSING,
    "shuffles_of_two_kinds": MISSING,
    "vote_by_some": f"__any_sync.*{MISSING}",
    "syncwarp_by_some": f"__syncwarp.*{MISSING}",
    "tile_reduce_by_some": f"cg::reduce.*{MISSING}",
    "matrix_load_by_some": "needs all 32 threads of a warp, and has only threads 96-103",
    "barrier_in_the_bounds_check": f"threads of one warp wait {PARTED}",
    "barrier_in_a_tree_reduction": PARTED,
    "barrier_of_one_warp": "threads 0-31 stay a barrier behind",
    "barrier_for_part_of_a_warp": f"threads 100-127: {ROUND}",
    "barrier_for_whole_warps": f"threads 64-127: {ROUND}",
    "barrier_skipped_in_every_pass": f"threads 104-127: {ROUND}",
    "block_reduce_by_some": f"Reduce.storage.*{MISSING}",
    "named_barriers_that_cross": "which the rest do not reach",
    "stage_freed_by_its_first_consumer": LAPPED,
    "stage_refilled_without_a_wait": LAPPED,
    "stage_full_at_its_first_arrival": LAPPED,
    "stage_awaits_too_many": f"{STUCK} .*lacks 32 of its 128 arrivals",
    "stage_parity_never_flips": f"{STUCK}|{LAPPED}",
    "stage_read_by_an_uncounted_warp": LAPPED,
    "copy_into_a_stage_in_use": LAPPED,
    "library_barrier_counts_the_idle": f"arrive_and_wait.*{STUCK}.*lacks 24 of its 128",
}
EXPRESSIONS = [
    "(int)a / ((int)b | 2) + (int)a % 7 - (int)b / 12",
    "(unsigned)a / 10 + (unsigned)a % ((unsigned)b | 1)",
    "a / (b | 2) + a % 1000003",
    "(unsigned long)a / 77 + (unsigned long)a % ((unsigned long)b | 1)",
    "(long)(int)a * (int)b + (unsigned long)(unsigned)a * (unsigned)b",
    "((int)a >> (b & 31)) ^ ((unsigned)a >> (b & 31)) ^ ((unsigned)a << (b & 31))",
    "(a >> (b & 63)) + ((unsigned long)a >> (b & 63)) + ((unsigned long)b << (a & 63))",
    "(short)a * (signed char)b + (unsigned short)b / 3 + ((unsigned)a >> 5 & 7)",
    "((int)a < (int)b ? a : ~b) + ((unsigned)a >= (unsigned)b && a != 3) - (a > 0 || b < -9)",
    "(a < b ? a : b) + ((unsigned)a > (unsigned)b ? (unsigned)a : (unsigned)b)",
]


def compiled(source, *flags):
    with tempfile.NamedTemporaryFile(suffix=".ptx") as ptx:
        command = [toolkit() / "bin/nvcc", "-ptx", "-lineinfo", "-arch=sm_90", "-o", ptx.name]
        subprocess.run([*command, *flags, source], check=True)
        return flows_in(Path(ptx.name).read_text(), {source.name: source.read_text()})


def as_bytes(*numbers):
    return tuple(number.to_bytes(8, "little", signed=True) for number in numbers)


def warnings(flow):
    return list(walk.warnings_for(Launch(flow, (8, 1, 1), (128, 1, 1), as_bytes(4096, 1000))))


@pytest.fixture(scope="module")
def faulty():
    return compiled(FAULT_PAIRS, "-DFAULTY=1")


@pytest.fixture(scope="module")
def mended():
    return compiled(FAULT_PAIRS, "-DFAULTY=0")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_at_its_line_and_its_twin_is_clean(faulty, mended, name):
    with pytest.raises(Fault, match=re.compile(FAULTS[name], re.DOTALL)) as found:
        warnings(faulty[name])
    assert re.match(r"fault_pairs.cu, line \d+( \(from line \d+\))?: \S", str(found.value))
    assert warnings(mended[name]) == []


@pytest.mark.parametrize(
    "name",
    [
        "barrier_after_an_early_return",
        "barrier_in_a_loop_that_threads_leave",
        "barrier_that_another_role_never_needs",
        "branch_on_memory_between_barriers",
        "loop_whose_length_is_in_memory",
    ],
)
def test_divergence_that_no_meeting_hangs_on_is_clean(mended, name):
    assert warnings(mended[f"safe_{name}"]) == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("branch_on_memory", "which threads come here depends on memory"),
        ("fault_behind_a_flag", "if the values in memory lead it there"),
        ("active_mask", "an operand of `shfl` is not known"),
        ("barrier_in_each_role", f"warps wait {PARTED}"),
        ("barrier_for_some_before_a_store", ROUND),
        ("barrier_in_a_ragged_loop", f"threads 104-127: {ROUND}"),
        ("long_loop", "runs for over 500 steps"),
        ("call", "not inlined"),
    ],
)
def test_what_cannot_be_decided_is_a_warning(mended, name, words, monkeypatch):
    monkeypatch.setattr(walk, "MAX_STEPS", 500)
    assert words in warnings(mended[f"unsure_{name}"])[0]


def test_a_shuffle_is_judged_by_its_launch(faulty):
    flow = faulty["shuffle_in_the_bounds_check"]
    whole_warps = Launch(flow, (8, 1, 1), (128, 1, 1), as_bytes(4096, 992))
    assert list(walk.warnings_for(whole_warps)) == []
    [unknown] = walk.warnings_for(Launch(flow, None, (128, 1, 1)))
    assert "unknown arguments" in unknown


@pytest.fixture(scope="module")
def expressions(tmp_path_factory):
    """Each as a host function, and as a kernel that faults unless it computes `wanted`."""
    host, device = (tmp_path_factory.mktemp("expressions") / name for name in ("f.c", "k.cu"))
    numbered = list(enumerate(EXPRESSIONS))
    host.write_text("".join(f"long f{n}(long a, long b) {{ return {e}; }}" for n, e in numbered))
    kernel = 'extern "C" __global__ void f{}(long a, long b, long c) {{ __syncwarp(({}) == c); }}\n'
    device.write_text("".join(kernel.format(n, f"(long)({e})") for n, e in numbered))
    subprocess.run(["c++", "-xc", "-shared", "-fwrapv", host, "-o", f"{host}.so"], check=True)
    return ctypes.CDLL(f"{host}.so"), compiled(device)


@given(
    a=st.integers(-(2**63) + 1, 2**63 - 1), b=st.integers(-(2**63), 2**63 - 1) | st.integers(0, 70)
)
def test_integer_arithmetic_is_the_c_compilers(expressions, a, b):
    library, flows = expressions
    for name, flow in flows.items():
        function = ctypes.CFUNCTYPE(*[ctypes.c_long] * 3)((name, library))
        right, wrong = (
            Launch(flow, None, (1, 1, 1), as_bytes(a, b, function(a, b) ^ flip)) for flip in (0, 1)
        )
        assert list(walk.warnings_for(right)) == []
        with pytest.raises(Fault):
            list(walk.warnings_for(wrong))
