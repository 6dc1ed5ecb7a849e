"""Candidates, manifests and configs, as people save them and as they get them wrong."""

import hashlib
import json
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from harness import EXAMPLES, SOFTMAX, request_for

from farm import FarmError
from farm.languages import detect
from farm.schema.config_files import load_options
from farm.schema.errors import Failure
from farm.sources.reading import MAX_BYTES
from farm.sources.source import Source
from farm.submit.manifest import candidates_in, read_manifest
from farm.submit.submission import prepare, prepare_texts

CLEAN = "# größe\nimport triton\n\ndef run(x):\n    return x\n"


read = partial(request_for, task="rms_norm")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, line_end, encoding):
    path = tmp_path / "my kernel"
    path.write_bytes(CLEAN.replace("\n", line_end).encode(encoding))
    request = read(str(path))
    assert request.candidate.sha256 == hashlib.sha256(CLEAN.encode()).hexdigest()
    assert request.candidate_path == str(path)


def test_code_in_a_markdown_reply_keeps_its_line_numbers():
    reply = f"Here it is:\n\n```python\n{CLEAN}```\n\nRun:\n```sh\nls\n```\n"
    assert read(reply).candidate.text == "\n\n\n" + CLEAN


def test_a_fence_in_a_docstring_is_left_alone():
    source = f'"""\n```python\nexample()\n```\n"""\n{CLEAN}'
    assert read(source).candidate.text == source


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b" \n", "is empty"),
        (b"\x7fELF\x02\x01\x00\x00", "binary"),
        (b"\xff\xfe", "not UTF-8"),
        (b"#" * (MAX_BYTES + 1), "over the limit of 1 MiB"),
    ],
    ids=["missing", "empty", "binary", "other encoding", "too large"],
)
def test_an_unreadable_candidate_is_rejected_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "kernel.py"
    if content is not None:
        path.write_bytes(content)
    failure = read(path).failure
    assert (failure.verdict, failure.level) == ("rejected", "L0")
    assert cause in failure.feedback
    assert "kernel.py" in failure.feedback


@pytest.mark.parametrize(
    ("task", "cause"),
    [("rmsnorm", "unknown task 'rmsnorm'"), ("no/task.py", "No such file"), (None, "no task")],
)
def test_a_task_that_cannot_be_found_is_invalid(task, cause):
    failure = read(CLEAN, task=task).failure
    assert failure.verdict == "invalid_task"
    assert cause in failure.feedback


@pytest.mark.parametrize("name", ["a\0b.py", "x" * 300, "."], ids=["NUL", "too long", "folder"])
def test_an_impossible_path_in_a_manifest_is_one_failure(tmp_path, name):
    (tmp_path / "m").write_text(json.dumps({"candidate": name, "task": "rms_norm"}))
    [line] = read_manifest(tmp_path / "m", None)
    assert prepare(line, "batch").failure.verdict == "rejected"
    (tmp_path / "m").write_text(json.dumps({"candidate": str(SOFTMAX), "task": name}))
    [line] = read_manifest(tmp_path / "m", None)
    assert prepare(line, "batch").failure.verdict == "invalid_task"


def test_a_candidate_with_a_syntax_error_still_names_its_region():
    assert read('TARGET_REGION = "fp8_quant"\ndef run(:\n', task=None).task.name == "fp8_quant"


def test_helpers_travel_but_a_neighbour_named_for_a_library_does_not(tmp_path):
    (tmp_path / "kernel.py").write_text("import triton\nfrom tiles import BLOCK\n")
    (tmp_path / "tiles.py").write_text("from sizes import BLOCK\n")
    (tmp_path / "sizes.py").write_text("BLOCK = 64\n")
    (tmp_path / "triton.py").write_text(CLEAN)
    (tmp_path / "notes.txt").write_text("not a candidate")
    assert set(read(tmp_path / "kernel.py").candidate.helpers) == {"tiles", "sizes"}
    assert [path.name for path in candidates_in(tmp_path, None)] == ["kernel.py", "triton.py"]


def test_a_broken_manifest_line_fails_alone(tmp_path):
    manifest = tmp_path / "batch.jsonl"
    lines = [
        '{"candidate": "a.py", "task": "t.py", "candidate_id": 7, "state_vector": [1, 2]}',
        "",
        '{"candidate": "b.py"',
        '{"canddiate": "c.py"}',
        '{"candidate": "d.py"}',
    ]
    manifest.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    first, torn, misspelt, last = read_manifest(manifest, "rms_norm")
    assert (first.candidate, first.task) == (tmp_path / "a.py", tmp_path / "t.py")
    assert (first.candidate_id, first.state_vector) == ("7", [1, 2])
    assert isinstance(torn, Failure)
    assert torn.feedback.startswith("batch.jsonl, line 3: Invalid JSON")
    assert "line 4: candidate: Field required; canddiate" in misspelt.feedback
    assert (last.candidate, last.task) == (tmp_path / "d.py", "rms_norm")


def test_a_profile_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "slow.yaml").write_text("budgets_s: {L1: 90}\n")
    profile = load_options(tmp_path / "slow.yaml").profile
    assert profile.budgets_s == {"L0": 1, "L1": 90, "L2": 60, "L3": 180, "L4": 420}
    assert (profile.name, profile.l2_inputs) == ("slow", 100)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("l2_inputs: lots", "l2_inputs: Input should be a valid integer"),
        ("l2_input: 50", "l2_input: Extra inputs"),
        ("budgets_s: {L1: -1}", "budgets_s.L1"),
        ("a: [", "not valid YAML"),
        ("", "key: value"),
    ],
)
def test_a_bad_profile_names_the_cause(tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(FarmError, match=cause):
        load_options(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("text", "dsl"),
    [
        (SOFTMAX.read_text(), "triton"),
        ((EXAMPLES / "good/fused_add_rms_norm_cpu.py").read_text(), "cpp"),
        ("load_inline('k', '', cuda_sources=SOURCE)", "cuda"),
        ("from torch.utils import cpp_extension as e\ne.load(**{'a': '__global__'})", "cuda"),
        ("import tilelang.language as T", "tilelang"),
        ("import torch  # not triton, nor load_inline(cuda_sources=x)", "torch"),
    ],
    ids=lambda value: value[:8],
)
def test_the_language_is_read_from_code_and_not_from_words(text, dsl):
    assert detect(Source(text=text)) == dsl


def test_importing_the_api_loads_neither_torch_nor_vllm():
    code = "import sys; from farm import Farm; print({'torch', 'vllm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def read_as_the_gateway_does(candidate):
    return prepare_texts(candidate, "task = 1\n", "batch").parse()


@pytest.mark.parametrize("read", [read, read_as_the_gateway_does])
def test_threads_can_submit_together(read):
    texts = [f"{SOFTMAX.read_text()}# {number}\n" for number in range(200)]
    filters, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as threads:
            requests = list(threads.map(read, texts))
    finally:
        sys.setswitchinterval(interval)
    assert {(request.dsl, request.failure) for request in requests} == {("triton", None)}
    assert warnings.filters == filters
