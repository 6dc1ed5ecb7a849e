"""GPT-NeoX's rotation, in any of vLLM's classes that differs only in its table of angles."""

from typing import Any

import torch
from torch import Tensor

from . import calls, models, targets

_LAYER = "vllm.model_executor.layers.rotary_embedding.base:RotaryEmbedding"


def _rotate(positions: Tensor, both: Tensor, heads: int, cos_sin: Tensor) -> None:
    arguments = positions.contiguous(), both[:, :heads], both[:, heads:], cos_sin
    (calls.run if calls.supports(*arguments) else calls.reference)(*arguments)


def install() -> None:
    models.prefer_vllms_own()
    schema = "(Tensor positions, Tensor(a!) both, int heads, Tensor cos_sin) -> ()"
    region = calls.custom_op(schema, _rotate, lambda *_: None)
    plain = targets.find(f"{_LAYER}.forward_native", "self positions query key")

    def forward(
        shipped: Any,
        self: Any,
        positions: Tensor,
        query: Tensor,
        key: Tensor | None = None,
        **rest: Any,
    ) -> Any:
        size = self.head_size
        if not (
            type(self).forward_native is plain
            and self.is_neox_style
            and key is not None
            and not rest
            and positions.dim() == 1
            and query.dtype == self.cos_sin_cache.dtype == torch.bfloat16
            and size % 16 == 0
            and size <= 256
            and self.rotary_dim in (size, size // 2)
        ):
            return shipped(self, positions, query, key, **rest)
        # One copy. To change views of the projection in place, torch.compile would make four.
        q, k = (heads.reshape(len(positions), -1, size) for heads in (query, key))
        region(positions, both := torch.cat([q, k], 1), q.shape[1], self.cos_sin_cache)
        return both[:, : q.shape[1]].view(query.shape), both[:, q.shape[1] :].view(key.shape)

    targets.replace(f"{_LAYER}.forward", forward)
