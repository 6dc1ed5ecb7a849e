"""Wheels of vLLM, as candidates."""

import zipfile

import pytest
from harness import outcome, request_for

from farm.schema.errors import Halt
from farm.sources import wheels
from farm.sources.source import Source

TASK = "fp8_gemm"  # Its baseline imports vllm._custom_ops.


@pytest.fixture
def wheel(tmp_path):
    def write(ops="", package="vllm"):
        with zipfile.ZipFile(path := tmp_path / "my vllm-1-py3-none-any.whl", "w") as archive:
            archive.writestr(f"{package}/__init__.py", "")
            archive.writestr(f"{package}/_custom_ops.py", ops)
        return path

    return write


def test_its_runner_imports_the_wheels_vllm(bench, wheel):
    record = bench.verify(wheel("raise ValueError('built by me')"), TASK)
    assert (outcome(record), record.feedback[-11:]) == ("rejected L0 import", "built by me")
    record = bench.verify(wheel(), TASK)
    assert (record.verdict, record.l1_pass) == ("incomplete", True)
    assert "only a GPU" in record.feedback


def test_a_wheel_that_is_built_again_is_another_candidate(wheel):
    first, second = (request_for(wheel(ops), TASK).candidate for ops in ("a = 1", "a = 2"))
    assert first.sha256 != second.sha256
    assert Source.model_validate_json(second.model_dump_json()) == second


@pytest.mark.parametrize("words", ["has changed", "No such file"])
def test_a_node_refuses_a_wheel_that_is_not_the_one_submitted(wheel, tmp_path, words):
    source = request_for(wheel(), TASK).candidate
    rebuilt = wheel("a = 1")
    if words == "No such file":
        rebuilt.unlink()
    with pytest.raises(Halt) as caught:
        source.write(tmp_path / "source")
    assert caught.value.failure.verdict == "incomplete"
    assert words in caught.value.failure.feedback


def test_what_cannot_be_used_says_why(wheel, monkeypatch):
    assert "not a wheel of vLLM" in request_for(wheel(package="torch"), TASK).failure.feedback
    assert "pass --task" in request_for(wheel(), "rms_norm").failure.feedback
    (cut := wheel()).write_bytes(cut.read_bytes()[:-30])
    assert "not a zip file" in request_for(cut, TASK).failure.feedback
    monkeypatch.setattr(wheels, "MAX_GIB", 1e-6)
    assert "over the limit" in request_for(wheel("#" * 2000), TASK).failure.feedback
