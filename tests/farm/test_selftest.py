"""`farm selftest`, as far as it goes with no GPU."""

from contextlib import ExitStack
from functools import partial

import pytest
from harness import outcome, run

from farm import FarmError
from farm.checks.deep.consan import report_in
from farm.host import hardware
from farm.regions import REGIONS
from farm.selftest import in_vllm, running
from farm.selftest.base import Check, Rig, Skipped, require
from farm.selftest.verdicts import styled


@pytest.fixture
def rig(tmp_path):
    with ExitStack() as resources:
        yield Rig(hardware.this_cpu(), tmp_path, resources)


def outcomes(checks, rig):
    return {
        result.name: (result.outcome, result.seen) for result in running.results_of(checks, rig)
    }


def test_every_region_is_checked_inside_vllm():
    assert sorted(name for _, names in in_vllm.GROUPS.values() for name in names) == sorted(REGIONS)


def test_checks_are_chosen_by_name_or_by_group():
    names = [check.name for check in running.chosen(["language", "serving"])]
    assert names == ["language/triton", "language/cuda", "language/tilelang", "serving"]
    with pytest.raises(FarmError, match="there is no check lang:"):
        running.chosen(["lang"])


def test_each_check_has_its_own_outcome_and_timings_come_last(rig):
    def skip(_):
        raise Skipped("no tool")

    tries = iter(["CUDA out of memory", None])
    checks = [
        Check("timed", "", lambda _: "quick", timed=True),
        Check("wrong", "", lambda _: require(False, "off by 2")),
        Check("broken", "", lambda _: 1 / 0),
        Check("absent", "", skip),
        Check("crowded", "", lambda _: require(not (fault := next(tries)), fault) or "had room"),
    ]
    found = outcomes(checks, rig)
    assert list(found)[-2:] == ["crowded", "timed"]
    assert "ZeroDivisionError" in found.pop("broken")[1]
    assert found == {
        "timed": ("held", "quick"), "wrong": ("failed", "off by 2"),
        "absent": ("skipped", "no tool"), "crowded": ("held", "had room"),
    }  # fmt: skip


@pytest.mark.skipif(bool(hardware.visible_gpus()), reason="this host has a GPU")
def test_with_no_gpu_it_says_so_and_writes_no_report(store, tmp_path):
    done = run("farm", "selftest", home=store.root, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.glob("*.json"))) == (2, [])
    assert "needs an NVIDIA GPU" in done.stderr


@pytest.mark.slow
def test_a_farm_gives_the_verdicts_that_need_no_gpu(rig, in_home):
    found = outcomes(running.chosen(["language/triton", "language/cuda"]), rig)
    assert found["language/triton"][0] == "held", found
    assert found["language/cuda"][1].startswith("incomplete, and not passed"), found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("regions", "expected"),
    [
        (("rms_norm", "silu_and_mul", "paged_decode_attention"), "held"),
        (("gated_mlp", "decoder_layer"), "held"),
        (("fp8_quant",), "failed"),
    ],
    ids=["that the model runs", "whole layers", "that it never runs"],
)
def test_regions_share_real_engines(rig, monkeypatch, regions, expected):
    """Their references stand in for the starters, which need a GPU."""
    monkeypatch.setattr(in_vllm.RegionFolder, "starter", in_vllm.RegionFolder.reference)
    setup = in_vllm.small_setup("tiny-cpu")
    model = setup.model.model_copy(
        update={"hidden_size": 64, "intermediate_size": 64, "head_dim": 64}
    )
    setup = setup.model_copy(update={"model": model, "prompt_tokens": 2, "output_tokens": 3})
    check = Check("small", "", partial(in_vllm.runs_within_parity, setup, regions))
    found, seen = outcomes([check], rig)["small"]
    assert (found, seen.startswith("parity")) == (expected, True), seen


def test_a_warp_specialised_kernel_is_known_for_one_and_builds(bench):
    record = bench.verify(styled("pipelined.py", "early"), until="L1", arch="sm_90")
    assert outcome(record) == "passed", record.feedback
    assert all(kernel.own_pipeline for kernel in record.l1.kernels) and record.l1.kernels


@pytest.mark.parametrize(
    ("message", "report"),
    [
        ("Buffer being accessed has outstanding writes.", True),
        ("Deadlock detected: all unfinished threads are waiting on mbarriers", True),
        ("the candidate's own device_assert", False),
    ],
)
def test_only_consans_own_assertions_are_its_findings(message, report):
    line = f"/w/k.py:31: activate: block: [0,0,0], thread: [5,0,0] Assertion `{message}` failed."
    assert report_in(f"a warning\n{line}\nTraceback") == (
        f"{message} in /w/k.py:31" if report else None
    )
