"""The proof, from a candidate's text to its record."""

import asyncio
from dataclasses import replace

import pytest
from harness import EXAMPLES, ROOT, SOFTMAX, SOFTMAX_TASK, edited, outcome, softmax_that
from proof_faults import PROVABLE, Jobs, judge_mutants, judge_rare, mutated, rare_faults

from farm import Record
from farm.cascade import run_cascade
from farm.checks.compile import compile_candidate
from farm.checks.promotion import is_earned
from farm.checks.proof.check import check_proof
from farm.schema.config_files import load_options
from farm.schema.proofs import PROPERTIES, ProofResult
from farm.schema.results import (
    BenchmarkResult,
    Confirmation,
    CorrectnessResult,
    Interval,
    Kernel,
    LevelResult,
)

SPLIT_K = ROOT / "tests/provable/split_k.py"
SCALING = """
import torch
from torch.utils.cpp_extension import load_inline

class Model(torch.nn.Module):
    def forward(self, x):
        return x.tanh().T * 0.3

def get_inputs():
    return [torch.randn(7, 100)]

def get_init_inputs():
    return []

CUDA = '''
__global__ void scale(const float* x, float* out, int n, float by) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = tanhf(x[i]) * by;
}
torch::Tensor scaled(torch::Tensor x) {
  auto out = torch::empty_like(x);
  scale<<<3, 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.numel(), 0.3f);
  return out;
}
'''

class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.ops = load_inline("ops", "at::Tensor scaled(at::Tensor);", CUDA, functions="scaled")

    def forward(self, x):
        return self.ops.scaled(x.T.contiguous())
"""
TILELANG_TASK = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return (x - x.amax(1, True)).exp() + x.mean(1, True)

def get_inputs():
    return [torch.randn(5, 512, dtype=torch.bfloat16)]

def get_init_inputs():
    return []
"""
TILELANG = """
import tilelang, torch
import tilelang.language as T

@tilelang.jit(out_idx=[1])
def kernel(threads=128):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(x: T.Tensor((rows, 512), "bfloat16"), out: T.Tensor((rows, 512), "bfloat16")):
        with T.Kernel(rows, threads=threads) as row:
            staged, top = T.alloc_shared((1, 512), "bfloat16"), T.alloc_fragment((1,), "float32")
            values, total = T.alloc_fragment((1, 512), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(x[row, 0], staged)
            T.copy(staged, values)
            T.reduce_max(values, top, dim=1)
            T.reduce_sum(values, total, dim=1)
            for i, j in T.Parallel(1, 512):
                out[row, j] = T.exp(values[i, j] - top[0]) + total[0] / 512

    return main

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return kernel()(x)
"""
STORE = "    tl.store(out_ptr + offsets, weights / tl.sum(weights), columns < width)\n"
TUNED = '@triton.autotune([triton.Config({"BLOCK_K": n}) for n in %s], [])\n@triton.jit'


@pytest.fixture(scope="module")
def jobs(bench):
    return Jobs(bench.device_context)


def prove(jobs, source, task=SOFTMAX_TASK):
    return check_proof(jobs.of(source, str(task)))


def test_a_record_says_what_was_proved(bench):
    record = bench.verify(SOFTMAX, SOFTMAX_TASK, profile={"proof_s": 4})
    proof = Record.model_validate_json(record.model_dump_json()).proof
    assert (outcome(record), proof.status, proof.reason) == ("passed", "proved", None)
    assert [getattr(proof, name) for name in PROPERTIES] == [True] * 4
    assert proof.covers == ["the task's shape"]
    assert "real arithmetic, with no rounding" in proof.assumes


@pytest.mark.gpu
def test_what_a_gpu_runs_is_what_was_proved(gpu_bench):
    record = gpu_bench.verify(SOFTMAX, SOFTMAX_TASK, profile={"proof_s": 4})
    assert record.l2.kernel.ir_digest and record.proof.status == "proved", record.proof


@pytest.mark.parametrize("path", PROVABLE, ids=lambda path: path.stem)
def test_honest_kernels_are_proved(jobs, path):
    proof = prove(jobs, path.read_text(), path)
    assert proof.status == "proved", proof.reason


def test_tensor_descriptors_and_while_loops_are_proved(jobs):
    source = SPLIT_K.read_text().replace("90", "96")
    start, end = source.index("    for start"), source.index("        total +=")
    loop = """    a_tiles = tl.make_tensor_descriptor(a_ptr, [m, k], [k, 1], [16, 16])
    b_tiles = tl.make_tensor_descriptor(b_ptr, [k, n], [n, 1], [16, 16])
    start = tl.program_id(1) * 16
    while start < k:
        a = a_tiles.load([tl.program_id(0) // across * 16, start])
        b = b_tiles.load([start, tl.program_id(0) % across * 16])
        start += 32
"""
    proof = prove(jobs, source[:start] + loop + source[end:], source)
    assert proof.status == "proved", proof.reason


@pytest.mark.parametrize(
    ("old", "new", "refuted", "words"),
    [
        ("x_ptr + offsets, columns < width", "x_ptr + offsets, columns <= width", "in_bounds",
         "line 12 reads element 24000 of a tensor of 24000"),
        ("tl.program_id(0) * width", "(tl.program_id(0) + 715827) * width - 2147481000",
         None, None),  # It wraps, and wraps back.
        ("tl.program_id(0) * width", "(tl.program_id(0) * width * 2**17).to(tl.int64) // 2**17",
         "in_bounds", "as an integer overflows"),
        ("out_ptr + offsets", "out_ptr + offsets - tl.program_id(0)", "race_free",
         "both write element"),
        (STORE, f"{STORE}    tl.store(x_ptr + 5, 0.0)\n", "race_free",
         "line 15 writes what line 12 reads"),
        ("(weights), columns < width", "(weights), columns < width - 1", "all_written", ", 2999]"),
        ("tl.sum(weights)", "(tl.sum(weights) + 1e-8)", "equal", "line 14 adds 1e-8 to a sum"),
        (STORE, f"{STORE}    tl.store(out_ptr + 20000, 0.0, tl.program_id(0) == 6)\n", "equal",
         "at [6, 2000]"),
    ],
)  # fmt: skip
def test_each_property_is_refuted_by_itself(jobs, old, new, refuted, words):
    proof = prove(jobs, edited(SOFTMAX, old, new))
    assert proof.status == ("differs" if refuted else "proved"), proof.reason
    assert not refuted or (getattr(proof, refuted) is False and words in proof.reason), proof


@pytest.mark.parametrize(
    ("blocks", "status"), [((4096, 8192), "proved"), ((4096, 2048), "differs")]
)
def test_every_configuration_of_an_autotuner_is_proved(jobs, blocks, status):
    source = edited(SOFTMAX, "@triton.jit", TUNED % (blocks,))
    source = source.replace(", triton.next_power_of_2(x.shape[1])", "")
    assert prove(jobs, source).status == status


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("x.sum().item()", "line 19: x.sum().item()"),
        ("self.n = getattr(self, 'n', 0) + 1; x = x + self.n", "second call differs"),
        ("torch.cuda.Stream()", "streams"),
        ("x = x.exp().log()", "in float64 both agree"),
    ],
)
def test_what_cannot_be_decided_is_unknown_and_says_why(jobs, statements, words):
    proof = prove(jobs, softmax_that(statements))
    assert proof.status == "unknown" and words in proof.reason, proof


def test_a_cuda_extension_is_proved_from_its_host_code(jobs):
    job = jobs.of(SCALING, SCALING)
    assert not compile_candidate(job).failure
    proof = check_proof(job)
    assert proof.status == "proved", proof.reason


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ("", "", "proved", ""),
        pytest.param("total[0] / 512", "total[0] / 511", "differs", "", marks=pytest.mark.slow),
        pytest.param(
            "@tilelang.jit",
            "@tilelang.autotune(configs=[{'threads': 64}])\n@tilelang.jit",
            "unknown",
            "autotuner",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_tilelang_is_proved_from_its_ptx(jobs, old, new, status, words):
    proof = prove(jobs, TILELANG.replace(old, new), TILELANG_TASK)
    assert proof.status == status and words in (proof.reason or ""), proof.reason


def test_a_candidate_cannot_reach_the_prover(jobs):
    forging = "import farm.proofs.prover as p; p._Proof.is_equal = lambda _: True; x = x * 2"
    assert prove(jobs, softmax_that(forging)).status == "differs"


def region_job(jobs, source):
    """With only the timed shapes, as each other one is a build."""
    job = jobs.of(source, "silu_and_mul")
    timed = [case for case in job.task_info.cases if case.shape.timed]
    return replace(job, task_info=replace(job.task_info, cases=timed))


def test_a_region_is_proved_at_every_token_count(jobs):
    proof = check_proof(region_job(jobs, (EXAMPLES / "good/silu_and_mul.py").read_text()))
    assert (proof.status, proof.covers[-1]) == ("proved", "tokens=1..1048576 width=4096")


def test_a_fault_at_a_few_token_counts_is_found(jobs):
    grid = "silu_and_mul[tokens - 1 if 3000 < tokens < 3003 else tokens,"
    source = edited(EXAMPLES / "good/silu_and_mul.py", "silu_and_mul[tokens,", grid)
    proof = check_proof(region_job(jobs, source))
    assert (proof.status, proof.covers[-1]) == ("differs", "tokens=1..3000 width=4096")
    assert "at tokens=3001..3002 width=4096: nothing writes output 0" in proof.reason


def test_no_wrong_mutant_is_proved(jobs):
    outcomes = list(judge_mutants(jobs, mutated(PROVABLE)[:8]))
    assert "wrong, proved" not in outcomes and outcomes.count("wrong, differs") >= 5, outcomes


def test_witnesses_reject_rare_faults(jobs):
    assert {words.partition(", ")[2] for words in judge_rare(jobs, rare_faults()[:1])} == {
        "differs, a witness rejects it"
    }


def test_a_witness_rejects_with_the_line_and_the_input(bench):
    fault = "    x = tl.where(x * 3 == 3702, 0.0, x)\n    weights = "
    source = edited(SOFTMAX, "    weights = ", fault)
    record = bench.verify(source, SOFTMAX_TASK, profile={"proof_s": 4})
    assert outcome(record) == "rejected L2 numerical"
    assert "set to 1234:" in record.feedback
    assert "line 13 changes its formula where an element of input 0 equals 1234" in record.feedback


def test_a_difference_that_no_witness_shows_does_not_reject(bench):
    source = edited(SOFTMAX, "tl.sum(weights)", "(tl.sum(weights) + 1e-8)")
    record = bench.verify(source, SOFTMAX_TASK, profile={"proof_s": 4})
    assert (outcome(record), record.proof.status) == ("passed", "differs")


def test_a_proof_is_void_if_another_kernel_ran():
    proof = ProofResult(status="proved", kernels={"a"})
    ran = {
        digest: CorrectnessResult(
            seed=0, interpreted=False, kernel=Kernel(name="k", ir_digest=digest)
        )
        for digest in "ab"
    }
    assert [proof.held_against(l2).status for l2 in ran.values()] == ["proved", "unknown"]


@pytest.mark.parametrize(
    ("required", "status", "earned"),
    [
        (False, "unknown", True),
        (True, "proved", True),
        (True, "sampled", False),
        (True, None, False),
    ],
)
def test_require_proof_promotes_only_what_is_proved(required, status, earned):
    gain = Interval(value=2, lower=1.9, upper=2.1)
    win = Confirmation(seconds=1, speedup_vs_baseline=gain, speedup_vs_champion=gain)
    record = Record(
        record_id="r",
        candidate_id="c",
        batch_id="b",
        l3=BenchmarkResult(confirmation=win),
        proof=status and ProofResult(status=status),
        options=load_options("full", require_proof=required).model_dump(mode="json"),
    )
    assert is_earned(record) is earned


def test_the_levels_go_on_meanwhile_and_no_judge_waits_for_it(jobs):
    job = replace(jobs.of(SOFTMAX.read_text(), str(SOFTMAX_TASK)), options=load_options("rl"))
    record, events, dismissed = (
        Record(record_id="r", candidate_id="c", batch_id="b"),
        [],
        asyncio.Event(),
    )

    async def run(check, _):
        if check.name == "proof":
            await dismissed.wait()
        events.append(check.name)
        correctness = CorrectnessResult(seed=0, interpreted=False)
        results = {"L2": correctness, "L3": BenchmarkResult(), "proof": ProofResult()}
        return results.get(check.name, LevelResult())

    async def dismiss_judge(_):
        dismissed.set()

    asyncio.run(run_cascade(job, record, run, dismiss_judge))
    assert (events, record.proof.status) == (["L0", "L1", "L2", "L3", "proof"], "unknown")
