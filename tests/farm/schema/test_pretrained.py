import json

import pytest
from transformers import AutoConfig

from farm import FarmError
from farm.schema.config_files import load_options
from farm.schema.pretrained import read_config, weight_files
from serving.package import write_model

CONFIG = {
    "hidden_size": 64, "intermediate_size": 96, "vocab_size": 50, "num_hidden_layers": 3,
    "num_attention_heads": 4, "num_key_value_heads": 2, "model_type": "llama",
}  # fmt: skip


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "my model").mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG), "utf-8-sig")
    return folder


def test_a_models_folder_is_a_set_up_for_every_region_and_device(model, monkeypatch):
    monkeypatch.chdir(model)
    options = load_options("full", ".")
    for device in ("cuda", "cpu"):
        setup = options.setup_for("silu_and_mul", device)
        assert (setup.name, setup.weights) == ("my model", str(model))
        assert setup.model.model_dump() == CONFIG
    assert options.setup_for(None, "cuda") is None
    a_token = 3 * 2 * 16 * 2 * 2  # Layers, KV heads, their width, key and value, bytes.
    cache = options.setup_for("rms_norm", "cuda").engine["kv_cache_memory_bytes"]
    assert 1 <= cache / (512 * (32 + 64) * a_token) < 1.1


def test_a_set_up_with_weights_names_only_what_differs(model):
    (path := model.parent / "long.yaml").write_text(
        "device: cuda\nweights: my model\nprompt_tokens: 900\nengine: {max_model_len: 1024}\n"
    )
    [setup] = load_options("full", path).serving
    assert (setup.weights, setup.prompt_tokens, setup.output_tokens) == (str(model), 900, 64)
    assert (setup.engine["max_model_len"], setup.engine["max_num_seqs"]) == (1024, 512)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, "has no config.json"),
        ("[", "not a JSON object"),
        (json.dumps({**CONFIG, "intermediate_size": "wide"}), "intermediate_size"),
        (json.dumps({"model_type": "resnet"}), "hidden_size"),
        (json.dumps({**CONFIG, "num_attention_heads": 0}), "num_attention_heads"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_with_the_cause(model, config, cause):
    (model / "config.json").write_text(config) if config else (model / "config.json").unlink()
    with pytest.raises(FarmError, match=cause):
        load_options("full", model)


@pytest.mark.parametrize(
    ("kind", "hidden", "intermediate", "attention"),
    [
        ("gemma3", 2304, 9216, (8, 4, 256)),
        ("llama4", 5120, 8192, (40, 8, 128)),
        ("qwen3_5", 4096, 12288, (16, 4, 256)),
        ("qwen3_5_moe", 2048, 512, (16, 2, 256)),
        ("gpt2", 768, 3072, (12, 12, 64)),
        ("opt", 768, 3072, (12, 12, 64)),
        ("mamba2", 4096, 16384, (0, 0, 64)),
    ],
)
def test_sizes_that_are_nested_or_renamed_are_read(model, kind, hidden, intermediate, attention):
    AutoConfig.for_model(kind).save_pretrained(model)
    setup = load_options("full", model).setup_for("rms_norm", "cuda")
    sizes = setup.model.hidden_size, setup.model.intermediate_size, setup.model.attention
    assert sizes == (hidden, intermediate, attention)
    write_model(served := model / "served", setup, [])
    assert read_config(str(served)) == read_config(str(model))


def test_a_model_that_only_vllm_knows_is_read_too(model):
    config = {"model_type": "unheard_of", "text_config": CONFIG}
    (model / "config.json").write_text(json.dumps(config))
    assert load_options("full", model).serving[0].model.attention == (4, 2, 16)


def test_pickled_weights_are_never_loaded(model):
    (model / "pytorch_model.bin").touch()
    with pytest.raises(FarmError, match=r"has no model\.safetensors"):
        weight_files(str(model))


def test_a_sharded_models_weights_are_those_that_its_index_names(model):
    for name in ("one", "two", "consolidated"):
        (model / f"{name}.safetensors").touch()
    shards = {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"}
    (index := model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert weight_files(str(model)) == [index, model / "one.safetensors", model / "two.safetensors"]

    for shard, cause in [("three.safetensors", "has no three"), ("../x.safetensors", "weight_map")]:
        index.write_text(json.dumps({"weight_map": {"a": shard}}))
        with pytest.raises(FarmError, match=cause):
            weight_files(str(model))
