"""Each attempt is bounded and aimed at the test's own files, so it is harmless if a guard fails."""

import json
import socket

import psutil
import pytest
from harness import SOFTMAX, SOFTMAX_TASK, outcome, softmax_that
from hypothesis import given
from hypothesis import strategies as st

from farm.runner.protocol import Called
from farm.sandbox.channel import parse_reply
from farm.schema.errors import Halt

LIMITS = {"memory_gib": 1, "processes": 20}
ON_A_GPU = """
import os, time
from cuda.bindings import driver
self.calls = calls = getattr(self, "calls", 0) + 1
if os.environ["CUDA_VISIBLE_DEVICES"]:
    {}
"""


def attempt(bench, statements, needs=None, budget_s=30):
    if needs in bench.device_context.lacks:
        pytest.skip(f"this host has no {needs}")
    source = softmax_that(f"import os, time\n{statements}")
    profile = {"budgets_s": {"L1": budget_s}, "limits": LIMITS}
    record = bench.verify(source, SOFTMAX_TASK, profile=profile)
    bench.judge.rest()  # An earlier test may have left a baseline's runner standing.
    zygote_children = [
        child for zygote in psutil.Process().children() for child in zygote.children(recursive=True)
    ]
    psutil.wait_procs(zygote_children, timeout=5)
    assert not [child for child in zygote_children if child.is_running()]
    return record


@pytest.mark.parametrize(
    ("statements", "error_class", "words"),
    [
        ("time.sleep(30)", "timeout", "budget of 3 s"),
        ("import ctypes; ctypes.string_at(0)", "crash", "signal 11"),
        ("os._exit(0)", "crash", "exit status 0"),
        ("held = b'x' * 2**30 + b'y'; time.sleep(10)", "memory", "limit of 1 GiB"),
        ("print('x' * 2**26)", "crash", "printed more"),
        (
            "for _ in range(40):\n    os.fork() or (os.setsid(), time.sleep(20), os._exit(0))\n"
            "time.sleep(10)",
            "crash",
            "20 processes",
        ),
    ],
    ids=["hangs", "segfaults", "exits", "hoards memory", "floods", "forks"],
)
def test_a_runaway_is_ended_and_the_next_candidate_is_unharmed(
    bench, statements, error_class, words
):
    record = attempt(bench, statements, budget_s=3 if error_class == "timeout" else 30)
    assert (record.verdict, record.error_class) == ("rejected", error_class)
    assert words in record.feedback
    assert outcome(bench.verify(SOFTMAX, SOFTMAX_TASK, until="L1")) == "passed"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("statements", "error_class", "words"),
    [
        ("softmax[(2,)](x, torch.empty_like(x), 2**40, 1)", "memory", "illegal memory"),
        ("torch.empty(3 * 2**30, dtype=torch.uint8, device='cuda')", "memory", "GiB allowed"),
        ("driver.cuMemAlloc(2**30); time.sleep(0.2); assert calls < 8", "memory", "on the GPU"),
        ("torch.cuda._sleep(10**10)", "timeout", "budget of 3 s"),
    ],
    ids=["illegal access", "hoards through torch", "hoards through CUDA", "spins"],
)
def test_a_runaway_on_a_gpu_is_ended_and_the_next_candidate_is_unharmed(
    gpu_bench, statements, error_class, words
):
    source = softmax_that(ON_A_GPU.format(statements))
    profile = {"budgets_s": {"L2": 3}, "limits": {"gpu_memory_gib": 2}}
    record = gpu_bench.verify(source, SOFTMAX_TASK, profile=profile)
    assert outcome(record) == f"rejected L2 {error_class}", record.feedback
    assert words in record.feedback
    assert outcome(gpu_bench.verify(SOFTMAX, SOFTMAX_TASK, profile=profile)) == "passed"


def test_it_cannot_write_outside_its_folder(bench, tmp_path):
    record = attempt(bench, f"open({str(tmp_path / 'escaped')!r}, 'w')", needs="landlock")
    assert outcome(record) == "rejected L2 crash"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("folder", ["secret_folder", "tmp_path"])
def test_it_cannot_read_the_farms_files_or_anyone_elses(bench, request, folder):
    file = request.getfixturevalue(folder) / "file"
    file.write_text("private words")
    record = attempt(bench, f"raise ValueError(open({str(file)!r}).read())", needs="landlock")
    assert "Errno" in record.feedback
    assert "private words" not in record.feedback


def test_it_cannot_reach_a_server(bench):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()}, 2)"
        assert outcome(attempt(bench, connect, needs="seccomp")) == "rejected L2 crash"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_it_cannot_signal_its_judge(bench):
    record = attempt(bench, f"os.kill({psutil.Process().pid}, 0)", needs="namespaces")
    assert "ProcessLookupError" in record.feedback


def test_it_is_given_no_secrets(bench):
    assert outcome(attempt(bench, "assert 'RAY_AUTH_TOKEN' not in os.environ")) == "passed"


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)
results = st.fixed_dictionaries(
    {"wait_us": values}, optional={"activity": values, "kernels": values}
)
faults = st.fixed_dictionaries(
    {"error_class": values, "feedback": values}, optional={"level": values}
)
replies = st.fixed_dictionaries({}, optional={"result": results, "fault": faults})


@given(st.binary(max_size=64) | replies.map(lambda reply: json.dumps(reply).encode()))
def test_whatever_a_runner_sends_is_a_sane_reply_or_its_own_failure(line):
    try:
        assert 0 <= parse_reply(line, Called).wait_us < 1e10
    except Halt as halt:
        assert halt.failure.verdict == "rejected"


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        "cuModuleLoadData: CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
    ],
)
def test_a_driver_that_is_older_than_a_librarys_ptx_is_no_fault_of_the_candidate(words):
    line = json.dumps({"fault": {"error_class": "crash", "feedback": words}}).encode()
    with pytest.raises(Halt) as halt:
        parse_reply(line, Called)
    assert halt.value.failure.verdict == "incomplete"
    assert "driver is too old" in halt.value.failure.feedback


def test_a_runner_with_no_gpu_is_told_so_without_a_call_to_the_driver(bench):
    asking = """
        from cuda.bindings import driver
        assert driver.cuInit(0) == (driver.CUresult.CUDA_ERROR_NO_DEVICE,)
    """
    record = bench.verify(softmax_that(asking), SOFTMAX_TASK, until="L1")
    assert outcome(record) == "passed", record.feedback
