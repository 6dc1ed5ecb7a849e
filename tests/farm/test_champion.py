"""`farm champion`, on made-up promotions."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import EXAMPLES, records_in, run
from mlflow import MlflowClient
from records import every_level, outcome_of, rejected

from farm.tracking.ledger import Ledger
from farm.verification.provenance import installed_versions

SERVED = {"target_region": "silu_and_mul", "versions": installed_versions(), **every_level(2)}
# Its answer is no activation's, so that it shows whose code ran.
SEVENS = "import helper\ndef run(x):\n    return helper.sevens(x)\n"
HELPER = "def sevens(x):\n    return x.new_full((len(x), x.shape[1] // 2), 7)\n"
IN_PLAIN_VLLM = """
import os, sys, torch
from vllm.plugins import load_general_plugins
from vllm.model_executor.layers.activation import SiluAndMul
load_general_plugins()
layer = SiluAndMul.__new__(SiluAndMul)
torch.nn.Module.__init__(layer)
served = torch.compile(layer, backend="aot_eager", fullgraph=True)(torch.ones(2, 3, 8).bfloat16())
assert torch.equal(served, torch.full((2, 3, 4), 7).bfloat16()), served
assert f"/{sys.argv[1]}" in os.environ["VLLM_CACHE_ROOT"]
assert not {"farm", "actors", "serving"} & set(sys.modules)
"""


def champion(store, *arguments):
    return run("farm", "champion", *arguments, home=store.root)


@pytest.mark.slow
def test_a_rollback_shows_in_the_history_and_in_mlflow_with_no_farm_running(store):
    Ledger(store).record(
        [
            outcome_of("first", 1.1, won=True),
            outcome_of("second", 1.2, won=True, champion_id="first"),
            outcome_of("third", 2, won=True, champion_id="second"),
            outcome_of("apart", 3, won=True, hardware="H200"),
        ]
    )
    done = champion(store, "rms_norm", "--rollback", "--record=third", "--json")
    assert [(row["record_id"], row["standing"]) for row in records_in(done.stdout)] == [
        ("third", "rolled back"), ("second", "champion"), ("first", "beaten"),
        ("apart", "champion"),
    ], done.stderr  # fmt: skip
    client = MlflowClient(store.tracking_uri, store.tracking_uri)
    version = client.get_model_version_by_alias("rms_norm.H100-80GB", "champion")
    assert version.tags["record_id"] == "second"
    assert "rolled back" in champion(store, "rms_norm").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fp8_quant", "--rollback"], "fp8_quant has no champion"),
        (["rms_norm", "--rollback"], "champions of rms_norm: a (H100 80GB), b (H200)"),
        (["silu_and_mul", "--rollback", "--record=a"], "champions of silu_and_mul: c"),
        (["rms_norm", "--export=new", "--record=a", "--record=b"], "give one --record of rms"),
        (["silu_and_mul", "--export=new", "--record=a"], "a is no record of silu_and_mul"),
        (["rms_norm", "--export=new", "--record=wrong"], "has not passed L2"),
        (["rms_norm", "silu_and_mul", "--rollback"], "only --export takes several"),
        (["silu_and_mul", "--export", EXAMPLES], "give a new or empty folder"),
    ],
)
def test_a_request_that_cannot_be_met_changes_nothing(store, arguments, cause):
    winners = {"a": {}, "b": {"hardware": "H200"}, "c": SERVED}
    Ledger(store).record([outcome_of(n, 2, won=True, **fields) for n, fields in winners.items()])
    Ledger(store).record([rejected("wrong", "numerical", "it is off")])
    done = champion(store, *arguments)
    assert (done.returncode, store.rollbacks.exists()) == (2, False)
    assert cause in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("others", [[], ["fp8_gemm"]])
def test_an_export_installs_and_runs_in_vllm_without_the_farm(store, tmp_path, others):
    outcome = outcome_of("winner", 2, won=True, text=SEVENS, **SERVED)
    outcome.sources[0] = outcome.sources[0].model_copy(update={"helpers": {"helper": HELPER}})
    outcome.record.source_sha256 = outcome.sources[0].sha256
    Ledger(store).record([outcome, outcome_of("fp8_gemm", 2, target_region="fp8_gemm")])
    folder, records = tmp_path / "my plugin", [f"--record={name}" for name in others]
    done = champion(store, "silu_and_mul", *others, *records, "--export", folder)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("is no champion") == len(others)

    install = ["pip", "install", "--quiet", "--no-deps", "--python", sys.executable, "--target"]
    subprocess.run([shutil.which("uv"), *install, site := tmp_path / "site", folder], check=True)
    [metadata] = site.glob("*.dist-info/METADATA")
    assert "Requires-Dist: vllm>=" in metadata.read_text()
    [package] = site.glob("kernel_farm_plugin*_silu_and_mul")
    evidence = json.loads((package / "record.json").read_text())
    assert (evidence["record_id"], evidence["promoted"]) == ("winner", True)
    assert len(list(site.glob("*/record.json"))) == 1 + len(others)
    done = run("python", "-c", IN_PLAIN_VLLM, package.name, home=store.root, cwd=site)
    assert done.returncode == 0, done.stderr
