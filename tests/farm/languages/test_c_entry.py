"""Candidates that are .cu files."""

import os

import pytest
import torch
from harness import EXAMPLES, edited, outcome, request_for
from torch.utils import cpp_extension

from farm.languages.cuda import hooks as cuda_hooks
from farm.languages.launches import Launches
from farm.runner.fake_cuda import fake_device
from farm.sources.source import MAIN
from farm.submit.manifest import candidates_in

RMS_NORM = EXAMPLES / "good/rms_norm.cu"
# Host code alone, so that it runs on a CPU's tensors.
ECHO = """
#include <kernel_farm.h>
#include "scale.cuh"
extern "C" void run(const FarmCall* call) {
  const FarmTensor x = call->tensors[1];
  const int64_t facts[] = {call->tensor_count, call->number_count, x.type, x.rank, x.size[1],
                           x.stride[1], int64_t(call->numbers[1] * kScale)}, count = 7;
  void* staged = memcpy(farm_scratch(call, sizeof facts), facts, sizeof facts);
  memcpy(farm_output(call, FARM_INT64, 1, &count), staged, sizeof facts);
  farm_output(call, FARM_FLOAT8_E4M3, x.rank, x.size);
  *(float*)call->tensors[0].data += 1;
  farm_output_in_place(call, 0);
}
"""


def test_it_builds_with_the_light_headers_and_its_launches_are_checked(bench):
    record = bench.verify(RMS_NORM, deep=True)
    assert record.feedback == "it builds for sm_103, and only a GPU can run cuda"
    assert (record.verdict, record.dsl, record.target_region) == ("incomplete", "cuda", "rms_norm")
    assert [kernel.name[:10] for kernel in record.l1.kernels] == ["_Z8rms_nor"]
    assert record.code_features.loc == 22
    assert record.deep["static"].launches > 4
    assert record.deep["static"].warnings == []


def test_run_gets_the_arguments_and_gives_the_outputs(tmp_path, monkeypatch):
    (tmp_path / "echo.cu").write_text(ECHO)
    (tmp_path / "scale.cuh").write_text("constexpr int kScale = 4;")
    request_for(tmp_path / "echo.cu", "rms_norm").candidate.write(folder := tmp_path / "my source")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setattr(cpp_extension, "_jit_compile", cpp_extension._jit_compile)
    monkeypatch.setattr(torch.cuda, "current_stream", fake_device.Stream)
    monkeypatch.setenv("PATH", os.environ["PATH"])
    for mode in ("compile", "compile for analysis"):  # The second needs no driver.
        cuda_hooks.install(mode, "sm_90", Launches())
        exec((folder / MAIN).read_text(), names := {"__file__": str(folder / MAIN)})

    counter, x = torch.zeros(1), torch.zeros(3, 5, dtype=torch.bfloat16).t()
    task_info, narrow, same = names["ModelNew"](7)(counter, 1, x, 2.5)
    assert task_info.tolist() == [2, 2, 2, 2, 3, 5, 10]
    assert (narrow.dtype, narrow.shape) == (torch.float8_e4m3fn, (5, 3))
    assert same is counter
    assert counter.item() == 1


@pytest.mark.slow
def test_a_compilers_error_has_the_files_own_line(bench):
    record = bench.verify(edited(RMS_NORM, "squares += part", "squares += prat"))
    assert outcome(record) == "rejected L1 compile"
    assert 'kernel.cu(18): error: identifier "prat" is undefined' in record.feedback


def test_it_is_the_same_as_text_in_a_fence_and_as_windows_saves_it(tmp_path):
    text = RMS_NORM.read_text()
    (saved := tmp_path / "my kernel").write_text(text, "utf-8-sig", newline="\r\n")
    requests = [request_for(each) for each in (RMS_NORM, saved, text)]
    assert len({(request.candidate.sha256, request.task.name) for request in requests}) == 1
    fenced = request_for(f"Here it is:\n```cuda\n{text}```\n")
    assert fenced.candidate.files["_solution/kernel.cu"] == "\n\n" + text


def test_with_no_entry_point_it_is_told_which(bench, tmp_path):
    (path := tmp_path / "k.cu").write_text("__global__ void k() {}\n")
    assert candidates_in(tmp_path, None) == [path]
    record = bench.verify(path, "rms_norm")
    assert outcome(record) == "rejected L0 type"
    assert "`void run(const FarmCall* call)`" in record.feedback


@pytest.mark.gpu
def test_on_a_gpu(gpu_bench):
    assert outcome(gpu_bench.verify(RMS_NORM, until="L3", baseline="eager")) == "passed"
    wrong = edited(RMS_NORM, "step = 16", "step = 8")
    assert outcome(gpu_bench.verify(wrong)) == "rejected L2 numerical"
