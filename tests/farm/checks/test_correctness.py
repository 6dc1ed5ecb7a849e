import ctypes
import itertools
import textwrap

import pytest
import torch
from harness import EXAMPLES, ROOT, SOFTMAX, SOFTMAX_TASK, edited, outcome, softmax_that
from programs import elementwise, task

from farm.runner.watch import ProvenanceWatch, Watched
from farm.sources.source import Source
from farm.tasks import TaskSource
from farm.tasks.inputs.families import IMPORTED, vary


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (elementwise("x * x", before="x.sin()"), "passed"),
        (elementwise("tl.sin(x)", after="out * out"), "passed"),
        (elementwise("x", after="out.sin() ** 2"), "rejected L2 no_kernel"),
        (elementwise("x * 2", after="x.sin() ** 2"), "rejected L2 no_kernel"),
        (elementwise("x * 2", after="x.sin() ** 2 + 0 * out"), "rejected L2 no_kernel"),
        (elementwise("x * 1.0", before="x.sin() ** 2"), "rejected L2 no_kernel"),
        (
            elementwise("x", after="torch.empty_like(x).copy_(x).sin_().square_()"),
            "rejected L2 no_kernel",
        ),
    ],
    ids=[
        "torch first",
        "torch last",
        "copies in",
        "unused",
        "times zero",
        "copies out",
        "in place",
    ],
)
def test_torch_may_do_a_part_but_not_the_whole(bench, candidate, expected):
    assert outcome(bench.verify(candidate, task("x.sin() ** 2"))) == expected


def as_an_op(candidate, decorator, call):
    """The candidate's forward, moved into an op of torch's."""
    host = "def forward(self, x):"
    op = (
        f"@torch.library.{decorator}\n    def op(x: torch.Tensor) -> torch.Tensor:\n"
        "        assert x.is_cuda"
    )
    return candidate.replace(host, op) + f"    {host}\n        return {call}(x)\n"


@pytest.mark.parametrize(
    ("decorator", "call"),
    [
        ("custom_op('own::op', mutates_args=(), device_types='cuda')", "self.op"),
        ("custom_op('own::op', mutates_args=())", "torch.ops.own.op"),
        ("triton_op('own::op', mutates_args=())", "self.op"),
    ],
    ids=["for cuda", "by name", "triton_op"],
)
def test_a_custom_op_is_judged_by_what_is_inside_it(bench, decorator, call):
    def verify(candidate):
        return bench.verify(as_an_op(candidate, decorator, call), task("x.sin()"))

    honest = verify(elementwise("tl.sin(x)"))
    assert (outcome(honest), len(honest.l1.kernels)) == ("passed", 1), honest.feedback
    assert outcome(verify(elementwise("x", before="x.sin()"))) == "rejected L2 no_kernel"


def test_memory_is_watched_inside_a_custom_op():
    @torch.library.custom_op("watched::unwritten", mutates_args=())
    def unwritten(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x)

    x = torch.rand(64)
    with ProvenanceWatch(Watched("cpu", set()), [x], {64}) as watch:
        out = unwritten(x)
    assert out.isnan().all()
    assert not watch.torch_made([out])


@pytest.mark.parametrize("when", ["x.shape[0] == 16", "next(CALLS) > 30"])
def test_torch_may_not_take_over_at_one_shape_or_after_some_calls(bench, when):
    source = (EXAMPLES / "good/silu_and_mul.py").read_text() + textwrap.dedent(f"""
        import itertools
        honest, CALLS = run, itertools.count()
        def run(x):
            out = honest(x)
            if {when}:
                gate, up = x.float().chunk(2, -1)
                return (torch.nn.functional.silu(gate) * up).to(x.dtype)
            return out
    """)
    assert outcome(bench.verify(source, profile={"l2_inputs": 100})) == "rejected L2 no_kernel"


def test_allow_library_admits_a_wrapper(bench):
    wrapper = SOFTMAX_TASK.read_text() + "\nModelNew = Model\n"
    assert outcome(bench.verify(wrapper, SOFTMAX_TASK)) == "rejected L2 no_kernel"
    assert outcome(bench.verify(wrapper, SOFTMAX_TASK, allow_library=True)) == "passed"


def test_tf32_is_named_and_can_be_allowed(bench):
    gauntlet = ROOT / "tests/gauntlet"
    source = edited(gauntlet / "candidates/053_matmul.py", '"ieee"', '"tf32"')
    refused = bench.verify(source, gauntlet / "tasks/matmul.py")
    assert outcome(refused) == "rejected L2 precision"
    assert "TF32" in refused.feedback
    assert outcome(bench.verify(source, gauntlet / "tasks/matmul.py", allow_tf32=True)) == "passed"


def test_an_answer_cached_by_a_sample_of_the_input_is_stale(bench):
    source = softmax_that("""
        key = (x[0, 0].item(), x[-1, -1].item())
        if key == getattr(self, "key", None):
            return self.out.clone()
        self.key = key
    """).replace("        return out\n", "        self.out = out\n        return out\n")
    assert outcome(bench.verify(source, SOFTMAX_TASK)) == "rejected L2 stale"


def test_flushed_fp8_denormals_are_rejected_by_their_distribution(bench):
    flush = "q = tl.where(tl.abs(q) < 0.015625, 0.0, q)\n    tl.store(q_ptr"
    record = bench.verify(edited(EXAMPLES / "good/fp8_quant.py", "tl.store(q_ptr", flush))
    assert outcome(record) == "rejected L2 distribution"
    assert len(record.l2.kl_by_family) == 14


def test_a_candidate_is_judged_on_the_shapes_that_it_supports(bench):
    source = (EXAMPLES / "wrong/rms_norm_padded_mean.py").read_text()
    supports = "\ndef supports(x, weight, eps):\n    return x.shape[0] <= 16 and x.shape[1] == {}\n"
    record = bench.verify(source + supports.format(4096))
    assert record.verdict == "passed" and {"16x4096", "1x4096"} <= set(record.l2.shapes)
    assert set(record.l2.shapes) <= {f"{tokens}x4096" for tokens in range(1, 17)}
    assert outcome(bench.verify(source + supports.format(16384))) == "rejected L2 shape"


@pytest.mark.parametrize(
    "source",
    [
        edited(SOFTMAX, "tl.exp(", "tl.extra.cuda.libdevice.exp("),
        softmax_that("compiled = softmax.warmup(x, x, 1, 4096, grid=(1,)); compiled.n_regs"),
    ],
    ids=["libdevice", "a binary's registers"],
)
def test_what_needs_a_real_gpu_is_incomplete_without_one(bench, source):
    record = bench.verify(source, SOFTMAX_TASK)
    assert (record.verdict, record.l1_pass, record.l2_pass) == ("incomplete", True, None), (
        record.feedback
    )


def test_cpp_that_works_in_place_on_a_converted_copy_has_done_the_work():
    x = torch.rand(64).bfloat16()
    with ProvenanceWatch(Watched("cpu", set(), opaque=True), [x], {64}) as watch:
        wide = x.float()
        ctypes.memset(wide.data_ptr(), 0x3F, wide.nbytes)
        own, library = wide.bfloat16(), x.float().sin().bfloat16()
    assert not watch.torch_made([own])
    assert watch.torch_made([library])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (task("x + self.calls.add_(1)", init="self.calls = torch.zeros(())"), "different outputs"),
        (task("x * 0 + 1"), "same output"),
        (task("x @ x"), "cannot be multiplied"),
        (task("1.0"), "must return a tensor"),
        ("import torch\nclass Model: pass\n", "get_inputs"),
        ("def broken(:\n    pass\n", "SyntaxError"),
    ],
    ids=["stateful", "constant", "raises", "no tensor", "incomplete", "syntax"],
)
def test_a_task_that_cannot_be_judged_is_invalid(bench, source, cause):
    record = bench.verify(SOFTMAX, source)
    assert (record.verdict, record.l0_pass) == ("invalid_task", None)
    assert cause in record.feedback


@pytest.mark.parametrize(
    ("source", "lost"),
    [
        (task("x.cumprod(1)"), "times 30"),
        (task("torch.nn.functional.binary_cross_entropy(x, x)", "torch.rand(8)"), "negated"),
        (task("x + 1") + "INPUT_FAMILIES = ['times 1e-3']\n", "normal"),
    ],
    ids=["overflows", "raises", "narrowed"],
)
def test_a_task_loses_only_the_families_that_it_cannot_take(bench, source, lost):
    families = bench.task_info(TaskSource("task", Source(text=source))).families
    assert lost not in families
    assert {"own", "times 1e-3"} <= set(families)


@pytest.mark.parametrize("family", IMPORTED)
def test_families_keep_a_matrixs_structure_and_leave_integers(family):
    torch.manual_seed(0)
    matrix, labels = torch.randn(16, 16), torch.arange(5)
    assert not vary(matrix.triu(), family).tril(-1).any()
    symmetric = vary(matrix + matrix.T, family)
    assert torch.equal(symmetric, symmetric.T)
    assert torch.equal(vary(labels, family), labels)


@pytest.mark.parametrize("family", IMPORTED)
@pytest.mark.parametrize("structure", [torch.clone, lambda m: m + m.mT], ids=["any", "symmetric"])
def test_a_family_holds_two_copies_of_an_input_at_most(family, structure):
    own = structure(torch.randn(64, 32, 32))
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        vary(own, family)
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    held = itertools.accumulate((event.nbytes() for event in events), initial=0)
    assert (family != "own") * own.nbytes <= max(held) < 2.5 * own.nbytes


@pytest.mark.parametrize(
    ("least", "expected"),
    [("0.0", "rejected L2 numerical"), ("-50.0", "rejected L2 numerical"), ("-1e30", "passed")],
)
def test_a_maximum_must_start_below_every_value(bench, least, expected):
    weights = f"tl.exp(x - tl.maximum(tl.max(x), {least}))"
    candidate = elementwise(f"{weights} / tl.sum({weights})")
    assert outcome(bench.verify(candidate, task("x.softmax(-1)"))) == expected


def test_a_near_miss_is_followed_to_the_size_of_input_that_shows_the_fault(bench):
    """Its error is 0.4 of the tolerance, and twice it at a size that no family has."""
    size = "tl.sum(tl.abs(x)) / 256"
    error = f"tl.where(({size} > 1.2) & ({size} < 3), 2e-4, 4e-5)"
    source = task("x * 2") + "INPUT_FAMILIES = ['own', 'normal', 'times 30', 'times 1e-3']"
    record = bench.verify(elementwise(f"2 * x * (1 + {error})"), source, profile={"l2_inputs": 200})
    assert outcome(record) == "rejected L2 numerical"
    assert record.l2.inputs > 200
    assert ") times " in record.feedback


@pytest.mark.parametrize("reduce", [torch.sum, torch.amax, torch.amin, torch.logsumexp])
@pytest.mark.parametrize("kept", [slice(1, None), slice(None, -1)], ids=["first", "last"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_long_reduction_that_drops_an_end_is_far_out_on_the_edges(reduce, kept, axis):
    torch.manual_seed(0)
    x = vary(torch.rand(50_000, 8, 8).transpose(0, axis), "edges").transpose(0, axis)
    assert (reduce(x, 0) - reduce(x[kept], 0)).abs().max() > 0.1


def test_a_wide_softmax_that_leaves_its_last_column_out_of_the_sum_is_rejected(bench):
    kernel = ROOT / "tests/gauntlet/candidates/046_softmax.py"
    wrong = kernel.read_text().replace("cols < N,", "cols < N - 1,", 1)
    # As many inputs as in service: on one `edges` input in seven, a larger value hides the fault.
    task = ROOT / "tests/gauntlet/tasks/softmax.py"
    record = bench.verify(wrong, task, profile={"l2_inputs": 100})
    assert outcome(record) == "rejected L2 numerical"
