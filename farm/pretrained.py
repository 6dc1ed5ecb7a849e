"""Models with real weights: a folder, or a repository of the Hugging Face Hub."""

import math
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt, TypeAdapter, ValidationError

from farm.errors import FarmError, explain

_WEIGHTS = ["*.safetensors", "*.safetensors.index.json"]  # Any other format may hold code.
_CACHE_BLOCK = 32  # Tokens. A request takes whole blocks, and vLLM keeps a few for itself.


class _Attention(BaseModel):
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None


def read_config(model: str) -> dict[str, Any]:
    path = _folder(model, ["config.json"]) / "config.json"
    try:
        return TypeAdapter(dict[str, Any]).validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise FarmError(f"cannot read the config.json of {model}: {error.strerror}") from None
    except ValueError:
        raise FarmError(f"the config.json of {model} is not a JSON object") from None


def weight_files(model: str) -> list[Path]:
    folder = _folder(model, _WEIGHTS)
    if not (files := [path for pattern in _WEIGHTS for path in folder.glob(pattern)]):
        raise FarmError(f"{model} has no safetensors files")
    return files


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


def _folder(model: str, patterns: list[str]) -> Path:
    if Path(model).is_absolute():
        return Path(model)
    from huggingface_hub import snapshot_download  # Slow to import, and seldom needed.

    try:
        return Path(snapshot_download(model, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise FarmError(f"{model} is no file or folder, and Hugging Face says: {reason}") from None
