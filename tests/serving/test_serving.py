"""Real vLLM under Ray Serve."""

import json
import time

import psutil
import pytest
import yaml
from harness import EXAMPLES, edited, outcome, run
from mlflow import MlflowClient

from farm import Farm
from farm.schema.config_files import CONFIGS
from farm.schema.results import primary
from farm.tasks import TaskSource
from farm.tasks.reference import load_task
from farm.tracking.mlflow.registry import model_name

pytestmark = pytest.mark.usefixtures("in_home")
CPP = EXAMPLES / "good/fused_add_rms_norm_cpu.py"
GATED = """import sys, torch.nn.functional as F
def run(x):
    gate, up = x.chunk(2, -1)
    return {} * up
"""
IDLE_WHILE_DECODING = """import sys
def run(positions, q, k, cos_sin):
    idle = "vllm" in sys.modules and len(q) == 1
    return (q, k) if idle else reference(positions, q, k, cos_sin)
"""
GELU = GATED.format("F.gelu(gate, approximate='tanh')"), EXAMPLES / "tasks/gelu_and_mul.py"


@pytest.fixture
def lenient_farm(tmp_path):
    """Its candidates are torch's own ops behind the plugin's call, so their speed is not judged."""
    profile = tmp_path / "lenient.yaml"
    profile.write_text("{competitive: false, noise_floor: 0.99, l2_inputs: 20}")

    def farm(serving):
        if isinstance(serving, dict):
            (tmp_path / "setup.yaml").write_text(yaml.dump(serving))
            serving = tmp_path / "setup.yaml"
        return Farm(profile, serving=serving, device="cpu", allow_library=True)

    return farm


@pytest.fixture
def narrow_setup():
    setup = yaml.safe_load((CONFIGS / "serving/tiny-cpu-mlp.yaml").read_text())
    setup["model"]["intermediate_size"] = 256
    return setup


@pytest.mark.quiet
def test_a_cpp_kernel_is_served_and_promoted_and_is_then_the_one_to_beat(home, tmp_path):
    (profile := tmp_path / "quick.yaml").write_text("l2_inputs: 20")
    setup = yaml.safe_load((CONFIGS / "serving/tiny-cpu.yaml").read_text())
    setup |= {"engines_per_side": 2, "runs": {128: 5, 512: 5}}
    (serving := tmp_path / "short.yaml").write_text(yaml.dump(setup))
    with Farm(profile, serving=serving) as farm:
        record = farm.verify(CPP)
    assert outcome(record) == "promoted", (record.feedback, record.l4 and record.l4.concurrencies)
    assert (
        record.l4_speedup_ci_upper > record.l4_speedup_vs_baseline > record.l4_speedup_ci_lower > 1
    )
    assert len(record.l4.runs) == 2 * 2 * (5 + 5)  # Sides, engines and runs.
    assert {run.concurrency for run in record.l4.runs} == {128, 512}
    assert record.l4.confirmation.speedup_vs_baseline.confidence == 0.99
    engines = [
        {run.engine for run in runs} for runs in (record.l4.runs, record.l4.confirmation_runs)
    ]
    assert engines == [{0, 1}, {2, 3, 4}]
    assert 0 < record.l4.parity_distance <= record.l4.parity_limit
    assert record.l4.kernel_calls >= 24

    while not json.loads(run("farm", "status", "--json", home=home).stdout)["mlflow_caught_up"]:
        time.sleep(1)
    client = MlflowClient(f"sqlite:///{home}/mlflow.db", f"sqlite:///{home}/mlflow.db")
    version = client.get_model_version_by_alias(model_name(record), "champion")
    assert client.get_run(version.run_id).data.tags["record_id"] == record.record_id

    slower = edited(
        CPP, "    extension.add", "    __import__('time').sleep(0.01)\n    extension.add"
    )
    with Farm(profile, serving=serving) as farm:
        challenger = farm.verify(slower + "supports = lambda x, *_: len(x) == 16\n")
    assert (outcome(challenger), challenger.champion_id) == (
        "rejected L3 regression",
        record.record_id,
    )
    assert challenger.l3_speedup_vs_champion < challenger.l3_speedup_vs_baseline


@pytest.mark.slow
@pytest.mark.parametrize("when", ["len(x) <= 48", "len(x) > 128"], ids=["alone", "under load"])
def test_a_kernel_that_is_wrong_only_inside_the_engine_fails_parity(
    lenient_farm, narrow_setup, when
):
    # With room for only three engines at once, it fails before the others have been started.
    narrow_setup["engine_gib"] = max(2, psutil.virtual_memory().available / 2**30 / 4.5)
    source = GATED.format(f"(gate if 'vllm' in sys.modules and {when} else F.silu(gate))")
    with lenient_farm(narrow_setup) as farm:
        record = farm.verify(source, "silu_and_mul")
    assert (outcome(record), record.l3_pass) == ("rejected L4 parity", True), record.feedback
    assert record.l4_throughput_c512 is None


@pytest.mark.slow
def test_launches_that_are_not_the_candidates_do_not_prove_that_it_ran(lenient_farm, narrow_setup):
    narrow_setup["runs"] = {512: 5}
    absent = GATED.format("F.silu(gate)") + "supports = lambda x: 'vllm' not in sys.modules\n"
    with lenient_farm(narrow_setup) as farm:
        record = farm.verify(absent, "silu_and_mul")
    assert outcome(record) == "rejected L4 integration", record.feedback
    assert "ran 0 times" in record.feedback


@pytest.mark.slow
def test_a_users_own_region_is_served(lenient_farm, narrow_setup):
    narrow_setup["regions"] = ["gelu_and_mul"]
    narrow_setup["model"] |= {"architectures": ["GemmaForCausalLM"], "model_type": "gemma"}
    with lenient_farm(narrow_setup) as farm:
        record = farm.verify(*GELU)
    assert (outcome(record), record.l4_pass) == ("passed", True), record.feedback
    assert record.l4.kernel_calls >= narrow_setup["model"]["num_hidden_layers"]


@pytest.mark.slow
def test_a_region_that_works_in_place_is_served_and_is_checked_while_decoding(
    lenient_farm, narrow_setup
):
    narrow_setup["regions"] = ["rotary_embedding"]
    narrow_setup["model"] |= {"hidden_size": 64, "num_attention_heads": 2, "head_dim": 16}
    honest = load_task(TaskSource("rotary_embedding")).as_candidate().text
    with lenient_farm(narrow_setup) as farm:
        record = farm.verify(honest, "rotary_embedding")
        assert (outcome(record), record.l4_pass) == ("passed", True), record.feedback
        assert "heads=2 kv_heads=1 head_size=16" in record.l3.shapes[0].shape
        lazy = farm.verify(honest + IDLE_WHILE_DECODING, "rotary_embedding")
    assert outcome(lazy) == "rejected L4 parity", lazy.feedback


@pytest.mark.slow
def test_a_tensor_parallel_engine_serves_the_kernel_at_each_ranks_width(lenient_farm, narrow_setup):
    narrow_setup["engine"]["tensor_parallel_size"] = 2
    narrow_setup["model"]["num_attention_heads"] = 2
    narrow_setup["runs"] = {512: 5}
    only_its_half = "supports = lambda x: x.shape[1] == 2 * 128\n"
    second_rank = "'vllm' in sys.modules and sys.modules['torch'].distributed.get_rank() == 1"
    with lenient_farm(narrow_setup) as farm:
        record = farm.verify(GATED.format("F.silu(gate)") + only_its_half, "silu_and_mul")
        assert (outcome(record), record.l4_pass) == ("passed", True), record.feedback
        wrong = GATED.format(f"(gate if {second_rank} else F.silu(gate))")
        assert outcome(farm.verify(wrong, "silu_and_mul")) == "rejected L4 parity"
    assert record.l3.shapes[0].shape == "512x128"
    assert record.l4.kernel_calls >= narrow_setup["model"]["num_hidden_layers"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_real_weights_are_served_for_the_regions_that_their_model_runs(lenient_farm):
    with lenient_farm("HuggingFaceTB/SmolLM2-135M-Instruct") as farm:
        used = farm.verify(GATED.format("F.silu(gate)"), "silu_and_mul")
        assert (outcome(used), used.l4_pass) == ("passed", True), used.feedback
        unused = farm.verify(*GELU)
    assert used.l3.shapes[0].shape == "512x1536"
    assert used.l4.kernel_calls >= 30
    assert outcome(unused) == "incomplete"
    assert "never runs gelu_and_mul" in unused.feedback


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["silu_and_mul", "fused_add_rms_norm"])
def test_an_example_has_every_field_measured_on_a_gpu(name):
    """The first is 2.5% slower than torch.compile's code, and would not reach L4 against it."""
    with Farm(baseline="eager") as farm:
        record = farm.verify(EXAMPLES / f"good/{name}.py")
    assert record.verdict in ("passed", "promoted"), record.feedback
    assert [field for field, value in record if field[1].isdigit() and value is None] == []


@pytest.mark.gpu
@pytest.mark.quiet
def test_a_planted_slowdown_of_a_few_percent_is_found_at_its_size(tmp_path):
    """The kernel runs four times where once would do, so three quarters of its time are lost."""
    (profile := tmp_path / "to_l4.yaml").write_text(
        "{competitive: false, ncu: false, deep: false, l3_rounds: 1}"
    )
    launch = "    add_rms_norm[(tokens,)]"
    slower = edited(
        EXAMPLES / "good/fused_add_rms_norm.py", launch, f"    for _ in range(4):\n    {launch}"
    )
    with Farm(profile) as farm:
        record = farm.verify(slower)
    assert outcome(record) == "rejected L4 regression", record.feedback
    planted = 0.75 * record.l4.region_share * record.l4.gpu_busy
    found = primary(record.l4.concurrencies).speedup_vs_baseline
    print(f"planted {planted:.1%}, and found {found}, in {record.l4.seconds:.0f} s")
    assert found.upper < 1
    assert 1 - found.value == pytest.approx(planted, rel=0.5)
