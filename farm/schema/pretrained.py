"""Models with real weights: a folder, or a repository of the Hugging Face Hub."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, PositiveInt, TypeAdapter, ValidationError

from farm.schema.errors import FarmError, explain

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_CACHE_BLOCK = 32  # Tokens. A request takes whole blocks, and vLLM keeps a few for itself.


class _Attention(BaseModel):
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None


class _Index(BaseModel):
    weight_map: dict[str, Annotated[str, Field(pattern=r"^[^/]+\.safetensors$")]]


def read_config(model: str) -> dict[str, Any]:
    return _read(model, "config.json")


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
    slots = (requests + 8) * math.ceil(tokens / _CACHE_BLOCK) * _CACHE_BLOCK
    return slots * shape.num_hidden_layers * heads * width * 2 * 2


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
