"""`farm capture` on real vLLM."""

import json
from contextlib import ExitStack

import pytest
import yaml
from check_capture import checks_of
from harness import outcome, records_in, run
from safetensors.torch import load_file, save_file

from farm import Farm
from farm.host import hardware
from farm.schema import pretrained
from farm.schema.config_files import CONFIGS
from farm.selftest.base import Rig
from farm.selftest.running import results_of

pytestmark = pytest.mark.usefixtures("in_home")
MODEL, LAYERS, VOCABULARY = "HuggingFaceTB/SmolLM2-135M-Instruct", 2, 1024
# Between them they have each of a starter's kernels.
WITH_FAULTS = ("llama_self_attn_attn", "llama_mlp_down_proj", "llama_mlp_act_fn")
TINY = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2, "head_dim": 64}


def capture(model, folder, *options):
    return run("farm", "capture", model, "--out", folder, "--json", *options, home=folder.parent)


def failures(checks, folder):
    with ExitStack() as resources:
        results = list(results_of(checks, Rig(hardware.this_cpu(), folder, resources)))
    assert len(results) == len(checks) > 1
    return {result.name: result.seen for result in results if result.outcome != "held"}


def tiny_setup(folder, **model):
    setup = yaml.safe_load((CONFIGS / "serving/tiny-cpu-mlp.yaml").read_text())
    setup["model"] |= TINY | {"num_attention_heads": 2} | model
    (folder / "tiny.yaml").write_text(yaml.dump(setup | {"output_tokens": 3, "runs": {512: 5}}))
    return folder / "tiny.yaml"


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """The model's first layers and tokens, with their real weights."""
    folder, [file] = tmp_path_factory.mktemp("smol"), pretrained.weight_files(MODEL)
    later = tuple(f"model.layers.{n}." for n in range(LAYERS, 30))
    weights = {name: w for name, w in load_file(file).items() if not name.startswith(later)}
    weights["model.embed_tokens.weight"] = weights["model.embed_tokens.weight"][:VOCABULARY]
    save_file(weights, folder / "model.safetensors")
    sizes = {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    (folder / "config.json").write_text(json.dumps(pretrained.read_config(MODEL) | sizes))
    done = capture(folder, folder / "out", "--device", "cpu")
    assert done.returncode == 0, done.stderr
    return folder / "out", done


def test_each_module_is_a_region_or_has_a_reason(captured):
    folder, done = captured
    regions = records_in(done.stdout)
    assert {region["name"].removeprefix("llama_") for region in regions} == {
        "input_layernorm", "rms_norm", "self_attn_qkv_proj", "self_attn_rotary_emb",
        "self_attn_attn", "self_attn_o_proj", "mlp_gate_up_proj", "mlp_act_fn", "mlp_down_proj",
        "logits_processor",
    }  # fmt: skip
    gains = [region["most_gain"] for region in regions]
    assert gains == sorted(gains, reverse=True)
    rest = json.loads((folder / "capture.json").read_text())["uncaptured"]
    assert sum(one["time_share"] for one in regions + rest) == pytest.approx(1)
    assert "not captured: model.embed_tokens" in done.stderr


def test_each_starter_passes_l2_and_parity_and_planted_faults_are_rejected(captured, tmp_path):
    checks = checks_of(captured[0], inputs=20)
    chosen = [c for c in checks if "faults/" not in c.name or c.name.endswith(WITH_FAULTS)]
    assert len(chosen) == 10 + len(WITH_FAULTS) + 1
    assert failures(chosen, tmp_path) == {}


def test_edited_starters_are_not_overwritten(captured):
    done = capture("tiny-cpu", captured[0])
    assert (done.returncode, "already has tasks" in done.stderr) == (2, True), done.stderr


def test_a_task_brings_its_set_up_unless_another_is_given(captured, tmp_path):
    task, broken = captured[0] / "tasks/llama_rms_norm.py", tmp_path / "task.py"
    broken.write_text(task.read_text().replace("../serving.yaml", "task.py"))
    candidate = "def run(:\n"
    with Farm("rl", device="cpu") as farm, Farm("rl", serving="tiny-cpu") as other:
        assert "its SERVING fails" in farm.verify(candidate, broken).feedback
        own, given = (one.verify("import torch\nrun = abs\n", task) for one in (farm, other))
    assert own.serving.startswith(captured[0].parent.name)
    assert given.serving is None


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("architecture", "model_type", "options"),
    [
        ("Qwen2ForCausalLM", "qwen2", []),
        ("Qwen3ForCausalLM", "qwen3", ["--module", "layers.*"]),
        ("GPT2LMHeadModel", "gpt2", []),
    ],
)
def test_other_architectures_are_captured_unchanged(tmp_path, architecture, model_type, options):
    setup = tiny_setup(tmp_path, architectures=[architecture], model_type=model_type)
    done = capture(setup, tmp_path / "out", *options)
    assert done.returncode == 0, done.stderr
    assert failures(checks_of(tmp_path / "out", inputs=20), tmp_path) == {}


@pytest.mark.slow
def test_a_captured_region_goes_through_l4(tmp_path):
    setup = tiny_setup(tmp_path)
    setup.write_text(setup.read_text().replace("512: 5", "4: 5") + "primary_concurrency: 4\n")
    done = capture(setup, tmp_path / "out", "--module", "self_attn")
    [region] = (one for one in records_in(done.stdout) if one["name"] == "llama_self_attn")
    profile = tmp_path / "lenient.yaml"
    profile.write_text("{competitive: false, noise_floor: 0.99, l2_inputs: 20}")
    with Farm(profile) as farm:
        record = farm.verify(region["starter"], region["task"])
    assert (outcome(record), record.l4_pass) == ("passed", True), record.feedback
    assert (record.l4_throughput_c512, record.l4.concurrencies[0].is_primary) == (None, True)


@pytest.mark.slow
def test_a_module_that_the_model_lacks_is_refused_with_those_that_it_has(tmp_path):
    done = capture(tiny_setup(tmp_path), tmp_path / "out", "--module", "ffn")
    assert done.returncode == 2
    assert "ends in ffn" in done.stderr and "model.layers.*.mlp" in done.stderr
