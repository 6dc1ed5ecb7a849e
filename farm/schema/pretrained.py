"""Models with real weights: a folder, or a repository of the Hugging Face Hub."""

import json
import math
import tempfile
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, PositiveInt, TypeAdapter, ValidationError

from farm.schema.errors import FarmError, explain

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_CACHE_BLOCK = 32  # Tokens. A request takes whole blocks, and vLLM keeps a few for itself.
_USUAL_NAMES = {
    "hidden_size", "intermediate_size", "vocab_size", "num_hidden_layers", "num_attention_heads",
}  # fmt: skip
# Transformers has one name for the other sizes, and leaves the MLP's width to each model.
_MLP_WIDTHS = (
    "intermediate_size", "ffn_dim", "ffn_hidden_size", "n_inner", "d_ff", "decoder_ffn_dim",
    "dense_intermediate_size", "shared_expert_intermediate_size", "moe_intermediate_size",
)  # fmt: skip
_STATE_SIZES = ("state_size", "ssm_state_size", "mamba_d_state")


class _Attention(BaseModel):
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt = 1  # A state-space model has none.
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    # Of the layers of linear attention in a hybrid model, such as Qwen 3.5.
    linear_num_value_heads: int = 0
    linear_key_head_dim: int = 0
    linear_value_head_dim: int = 0
    state_size: int = Field(0, validation_alias=AliasChoices(*_STATE_SIZES))  # Of Mamba's layers.


class _Index(BaseModel):
    weight_map: dict[str, Annotated[str, Field(pattern=r"^[^/]+\.safetensors$")]]


def read_config(model: str) -> dict[str, Any]:
    return _read(model, "config.json")


def has_usual_names(config: dict[str, Any]) -> bool:
    return all(type(config.get(name)) is int for name in _USUAL_NAMES)


def text_sizes(config: dict[str, Any]) -> dict[str, int]:
    """Those of its text model, by their usual names, however config.json nests and names them."""
    try:
        from transformers import CONFIG_MAPPING, PreTrainedConfig  # It takes seconds.
    except ImportError:
        raise FarmError("this model's config.json needs Transformers: install it") from None
    try:
        known = config.get("model_type") in CONFIG_MAPPING
        kind = CONFIG_MAPPING[config["model_type"]] if known else PreTrainedConfig
        with tempfile.NamedTemporaryFile("w") as file:
            print(json.dumps(config), file=file, flush=True)
            text: Any = kind.from_json_file(file.name).get_text_config(decoder=True)
        text = PreTrainedConfig.from_dict(text) if isinstance(text, dict) else text
        given = text.to_dict()
    except Exception as error:  # noqa: BLE001
        raise FarmError(f"Transformers cannot read the model's config.json: {error}") from None
    given |= {name: getattr(text, name, None) for name in _USUAL_NAMES - given.keys()}
    given |= {usual: given[own] for usual, own in text.attribute_map.items() if own in given}
    # A list has a size for each layer.
    sizes = {name: v[0] if isinstance(v, list) and v else v for name, v in given.items()}
    sizes = {name: size for name, size in sizes.items() if type(size) is int and size > 0}
    widths = (sizes[name] for name in _MLP_WIDTHS if name in sizes)
    return sizes | {"intermediate_size": next(widths, 4 * sizes.get("hidden_size", 0))}


def weight_files(model: str) -> list[Path]:
    """One file, or an index and its shards. Any format but safetensors may hold code."""
    try:
        return [_file(model, _WHOLE)]
    except FarmError as no_whole:
        try:
            index = _file(model, _INDEX)
        except FarmError:
            raise no_whole from None
    try:
        shards = set(_Index.model_validate(_read(model, _INDEX)).weight_map.values())
    except ValidationError as error:
        raise FarmError(f"the {_INDEX} of {model} does not suit: {explain(error)}") from None
    return [index, *(_file(model, name) for name in sorted(shards))]


def cache_bytes(config: dict[str, Any], requests: int, tokens: int) -> int:
    """Enough of a 16-bit KV cache that no request waits for another."""
    try:
        shape = _Attention.model_validate(config)
    except ValidationError as error:
        raise FarmError(f"the model's config.json does not suit: {explain(error)}") from None
    heads = shape.num_key_value_heads or shape.num_attention_heads
    width = shape.head_dim or shape.hidden_size // shape.num_attention_heads
    keys_and_values = math.ceil(tokens / _CACHE_BLOCK) * _CACHE_BLOCK * heads * width * 2 * 2
    # vLLM gives every layer of a hybrid whole pages, each of which can hold a float32 state.
    state = shape.linear_num_value_heads * shape.linear_key_head_dim * shape.linear_value_head_dim
    state += 2 * shape.hidden_size * shape.state_size
    return (requests + 8) * shape.num_hidden_layers * (keys_and_values + 4 * state)


def _read(model: str, name: str) -> dict[str, Any]:
    try:
        return TypeAdapter(dict[str, Any]).validate_json(_file(model, name).read_text("utf-8-sig"))
    except OSError as error:
        raise FarmError(f"cannot read the {name} of {model}: {error.strerror}") from None
    except ValueError:
        raise FarmError(f"the {name} of {model} is not a JSON object") from None


def _file(model: str, name: str) -> Path:
    """By name, as a repository may hold its weights twice over, and a mirror may not list it."""
    if Path(model).is_absolute():
        if not (path := Path(model, name)).is_file():
            raise FarmError(f"the folder {model} has no {name}")
        return path
    from huggingface_hub import hf_hub_download  # Slow to import, and seldom needed.

    try:
        return Path(hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise FarmError(
            f"{model} is no file or folder, and Hugging Face gives no {name} for it: {reason}"
        ) from None
