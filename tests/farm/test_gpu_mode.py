"""GPU MODE's problems and submissions."""

import pytest
import torch
from harness import outcome, request_for

from farm.submit.manifest import candidates_in
from farm.submit.submission import read_task
from farm.tasks.reference import load_task

LISTS = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "task.py", "source": "task.py"}
  - {"name": "utils.py", "source": "../utils.py"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "../eval.py"}
tests:
  - {"size": 100, "seed": 1}
  - {"size": 100, "seed": 2}
  - {"size": 256, "seed": 3}
benchmarks:
  - {"size": 256, "seed": 4}
  - {"size": 4000000, "seed": 5}
"""
REFERENCE = """
import torch
from task import input_t
from utils import is_close

def generate_input(size, seed):
    generator = torch.Generator(device="cuda")
    generator.manual_seed(seed)
    x = torch.randn(size, device="cuda", generator=generator)
    return x, {"by": 3}, torch.empty(size, device="cuda")

def ref_kernel(data: input_t):
    x, config, _ = data
    return (x.double().cuda() * config["by"],)

def check_implementation(data, output):
    assert type(output) is tuple
    return is_close(output[0], ref_kernel(data)[0]), "they are far apart"
"""
SUBMISSION = """
import triton, triton.language as tl
from task import input_t
from utils import is_close

@triton.jit
def kernel(x, out, n, by):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + at, tl.load(x + at, at < n) * by, at < n)

def custom_kernel(data: input_t):
    x, config, out = data
    kernel[(triton.cdiv(len(x), 256),)](x, out, len(x), config["by"])
    return (out,)
"""


def problem(root, lists=LISTS, reference=REFERENCE):
    folder = root / "triple"
    (folder / "solutions").mkdir(parents=True)
    (root / "utils.py").write_text("def is_close(a, b):\n    return (a - b).abs().max() < 0.1\n")
    files = {"task.yml": lists, "reference.py": reference, "task.py": "input_t = tuple\n"}
    for name, text in (files | {"submission.py": SUBMISSION}).items():
        (folder / name).write_text(text)
    return folder


def test_a_problems_folder_stands_for_its_submission_which_writes_to_its_buffer(bench, tmp_path):
    [path] = candidates_in(problem(tmp_path), None)
    record = bench.verify(path)
    assert (outcome(record), record.target_region) == ("passed", "triple"), record.feedback
    assert record.l2.shapes == ["size=100", "size=256"]


@pytest.mark.parametrize(
    ("old", "new", "expected", "words"),
    [
        ("* by,", "* by * 1.001,", "passed", ""),
        ("* by,", "* by * 1.2,", "rejected L2 numerical", "they are far apart"),
        ("by, at < n)", "by, at < n - 1)", "rejected L2 numerical", "they are far apart"),
        ("(out,)", "(out.long(),)", "rejected L2 shape", "int64"),
    ],
)
def test_the_problems_own_check_decides(bench, tmp_path, old, new, expected, words):
    path = problem(tmp_path) / "solutions/mine.py"
    path.write_text(SUBMISSION.replace(old, new))
    record = bench.verify(path)
    assert outcome(record) == expected and words in (record.feedback or ""), record.feedback


def test_an_older_check_gives_only_a_message(bench, tmp_path):
    older = REFERENCE.replace("return is_close", "return (not is_close").replace('), "', ')) * "')
    folder = problem(tmp_path, reference=older)
    wrong = SUBMISSION.replace("* by,", "* -by,")
    records = [bench.verify(text, folder) for text in (SUBMISSION, wrong)]
    assert list(map(outcome, records)) == ["passed", "rejected L2 numerical"]


def test_its_reference_is_timed_as_the_baseline(bench, tmp_path):
    folder = problem(tmp_path, reference=REFERENCE.replace(".cuda()", ""))
    record = bench.verify(
        "from reference import ref_kernel as custom_kernel\n",
        folder,
        until="L3",
        allow_library=True,
    )
    assert outcome(record) == "passed" and record.l3_speedup_vs_baseline, record.feedback


def test_a_gpu_times_the_benchmarks_and_the_public_seeds_are_salted(bench, tmp_path):
    task = read_task(problem(tmp_path))
    assert bench.task_info(task).secrecy.salted
    shapes = load_task(task).shapes("cuda", None)
    assert [(shape.sizes["size"], shape.timed, shape.cheap) for shape in shapes] == [
        (100, False, True),
        (256, True, True),
        (4000000, True, False),
    ]
    [(_, _, buffer)] = load_task(task).draw(shapes[0], "cpu")
    assert torch.isnan(buffer).all()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lists": LISTS + "multi_gpu: true"}, "several GPUs"),
        ({"lists": LISTS + "a: &a [1]\nb: *a"}, "alias"),
        ({"lists": "tests: ["}, "not valid YAML"),
        ({"lists": LISTS.replace("benchmarks", "others")}, "benchmarks"),
        ({"lists": LISTS.replace('"name": "reference', '"name": "other')}, "no reference.py"),
        ({"lists": LISTS.replace('"name": "task', '"name": "../task')}, "files"),
        ({"reference": REFERENCE.replace("ref_kernel", "other")}, "does not define ref_kernel"),
        ({"reference": REFERENCE.replace('{"by": 3}', "generator")}, "holds a Generator"),
    ],
)
def test_a_problem_that_cannot_be_judged_says_why(bench, tmp_path, changes, words):
    request = request_for(problem(tmp_path, **changes) / "submission.py")
    failure = request.failure or bench.task_info(request.task)
    assert failure.verdict == "invalid_task" and words in failure.feedback, failure
