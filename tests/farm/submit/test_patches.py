"""Patches to the installed vLLM, as candidates."""

from functools import partial
from importlib.metadata import distribution

import pytest
from harness import diff, outcome, request_for

KERNEL = "vllm/model_executor/layers/fused_moe/fused_moe.py"
TUNING = "vllm/model_executor/layers/fused_moe/configs/E=384,N=256,device_name=Some_GPU.json"
LOGGER = "logger = init_logger(__name__)\n"
MAIL = "From 0123 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Tune\n\n```\n{}\n```\n---\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="change.patch", **how):
        (tmp_path / name).write_text(text, **how)
        return tmp_path / name

    return save


read = partial(request_for, task="fused_moe")


def test_its_runner_imports_the_patched_module_and_finds_the_new_tuning_file(bench, saved):
    telling = f"""{LOGGER}
here = os.path.dirname(os.path.realpath(__file__))
raise ImportError(open(here + "/configs/{TUNING.rpartition("/")[2]}").read())
"""
    patch = diff(KERNEL, LOGGER, telling) + diff(TUNING, "", '{"tuned": 1}\n')
    record = bench.verify(saved(patch), "fused_moe")
    assert outcome(record) == "rejected L0 import"
    assert record.feedback.endswith('ImportError: {"tuned": 1}')
    assert not distribution("vllm").locate_file(TUNING).exists()


@pytest.mark.slow
def test_a_sound_patch_then_needs_a_gpu(bench, saved):
    record = bench.verify(saved(diff(TUNING, "", "{}\n")), "fused_moe")
    assert (record.verdict, record.l1_pass) == ("incomplete", True)
    assert "only a GPU" in record.feedback


def test_a_mail_as_windows_saves_it_is_the_same_less_what_is_not_installed(saved):
    patch = diff(KERNEL, LOGGER, f"{LOGGER}CHANGED = 1\n")
    tests = "diff --git a/tests/t.py b/tests/t.py\n--- a/tests/t.py\n+++ b/tests/t.py\n"
    mail = f"{MAIL}{tests}@@ -1 +1 @@\n-a\n+b\n{patch}".removesuffix("\n")
    clean = read(saved(patch)).candidate.overlay
    assert list(clean) == [KERNEL]
    assert "\nCHANGED = 1\n" in clean[KERNEL]
    other = saved(mail, "my pick", encoding="utf-8-sig", newline="\r\n")
    assert read(other).candidate.overlay == clean


def test_a_renamed_file_leaves_its_old_place(saved):
    old, new = "vllm/version.py", "vllm/new/version.py"
    patch = (
        f"diff --git a/{old} b/{new}\nsimilarity index 100%\nrename from {old}\nrename to {new}\n"
    )
    shipped = distribution("vllm").locate_file(old).read_text()
    assert read(saved(patch)).candidate.overlay == {old: None, new: shipped}


@pytest.mark.parametrize(
    ("patch", "task", "verdict", "words"),
    [
        (diff(KERNEL, LOGGER, "").replace("-logger", "-log"), "fused_moe", "rejected",
         "does not apply to vLLM 0.36.0:\nerror: while searching for:"),
        (diff(KERNEL, LOGGER, "").replace("fused_moe.py", "gone.py"), "fused_moe", "rejected",
         "gone.py: No such file"),
        ("not a patch\n", "fused_moe", "rejected", "No valid patches"),
        (diff(KERNEL, LOGGER, "logger = (\n"), "fused_moe", "rejected", f"{KERNEL}, line"),
        (diff("docs/a.md", "", "a\n"), "fused_moe", "rejected", "under vllm/"),
        (diff("vllm/../a.py", "", "a\n"), "fused_moe", "rejected", "under vllm/"),
        (diff("vllm/a.py", "", "b.py\n").replace("100644", "120000"), "fused_moe", "rejected",
         "symbolic link"),
        (diff("csrc/moe/a.cu", "", "a\n"), "fused_moe", "incomplete", "changes csrc/moe/a.cu"),
        (diff(TUNING, "", "{}\n"), "rms_norm", "invalid_task", "vLLM's own code: rotary_embedding"),
        (diff(TUNING, "", "{}\n"), None, "invalid_task", "pass --task"),
    ],
    ids=range(10),
)  # fmt: skip
def test_what_cannot_be_used_says_why(saved, patch, task, verdict, words):
    request = read(saved(patch), task=task)
    failure = request.failure or request.text_fault
    assert failure.verdict == verdict
    assert words in failure.feedback


def test_text_is_never_taken_for_a_patch():
    request = read(diff(TUNING, "", "{}\n"))
    assert request.text_fault.error_class == "syntax"
    assert not request.candidate.overlay


@pytest.mark.gpu
def test_on_a_gpu(gpu_bench, saved):
    assert outcome(gpu_bench.verify(saved(diff(TUNING, "", "{}\n")), "fused_moe")) == "passed"
    store = "tl.store(c_ptrs, accumulator, mask=c_mask)\n\n\n# NOTE"
    wrong = diff(KERNEL, store, store.replace("accumulator", "accumulator * 2"))
    assert outcome(gpu_bench.verify(saved(wrong), "fused_moe")) == "rejected L2 numerical"
