"""run(x, residual: bf16[T, H], positions, cache, slots, table, ...) -> (x, residual, cache)

One of Llama's layers, for T sequences that each decode one token. As in vLLM, its input and its
output are each the sum of x and residual.
cache is bf16[B, page, Hk, 2D], with the key and then the value on its last axis. It is dense, with
its two middle axes stored in either order, so use its strides. It has under 2^31 elements.
Each token's key and value go into the cache in place, at int64 `slots`, and it is returned.
table is int32[T, pages] and lists each sequence's pages. int32 `lengths` count the new token, which
is each sequence's last. Slots that no earlier token has reached may hold NaN.
A row that pads the batch has the slot -1, and may have the length 0 and NaN. It must leave the
cache alone, and its outputs are ignored.
cos_sin is bf16[P, D], and int64 `positions` pick its rows. w_qkv is bf16[(Hq + 2 Hk) D, H].
H and I are multiples of 64, H up to 16384 and I up to 32768. D is 64, 128 or 256, page is 16, 32
or 64, and Hq is up to 16 times Hk. The other inputs are contiguous.
"""

from typing import Any

import torch
from torch import Tensor

from farm.regions.decoder_layer.reference import normed, projected, reference
from farm.regions.gated_mlp import spec as mlp
from farm.regions.paged_decode_attention.spec import REGION as ATTENTION
from farm.regions.rotary_embedding.spec import POSITIONS, angles
from farm.regions.rotary_embedding.spec import REGION as ROTARY
from farm.tasks.formats import LONG_CHAIN_TOLERANCE
from farm.tasks.info import OWN
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import Region, Work
from farm.tasks.tensors import bytes_in

STALE, PADDED, SINKS = "stale slots", "padded batch", "attention sinks"
_SIZE = 0.1  # Of x and residual. Larger ones would hide a fault in what attention adds to them.
_SINK_SCORE = 150  # Its `exp` overflows float32, and it is far above any other.


def arguments(
    tokens: int, hidden: int, intermediate: int, heads: int, kv_heads: int, head_size: int,
    page: int, context: int, head_axis: int, pattern: str = OWN,
) -> list[Any]:  # fmt: skip
    """`head_axis` is where the cache's heads are among its axes in memory."""
    x, residual = (draws.normal(tokens, hidden).mul_(_SIZE) for _ in range(2))
    positions, cos_sin = torch.randint(POSITIONS, (tokens,)), angles(head_size)
    norm1, norm2 = draws.norm_weight(hidden), draws.norm_weight(hidden)
    w_qkv = mlp.matrix((heads + 2 * kv_heads) * head_size, hidden)
    eps = 1e-5 if page == 16 else 1e-6  # So that a kernel cannot have it built in.
    table = draws.page_table(OWN, tokens, page, context)
    cache = draws.normal(table.numel(), page, kv_heads, 2 * head_size)
    spread = "random lengths" if pattern in (STALE, PADDED, SINKS) else pattern
    lengths = draws.lengths(spread, tokens, page, context)
    if pattern == STALE:
        draws.poison_cache(cache, table, lengths)
    last = lengths.long() - 1
    slots = table[torch.arange(tokens), last // page].long() * page + last % page
    if pattern == STALE:
        cache.flatten(0, 1)[slots] = torch.nan
    if pattern == PADDED:
        padding = slice(max(1, 2 * tokens // 3), None)
        x[padding], residual[padding], slots[padding], lengths[padding] = *[torch.nan] * 2, -1, 0
    if pattern == SINKS:
        q, _ = projected(normed(x, residual, norm1, eps)[0], w_qkv, cos_sin[positions], kv_heads)
        cache[table[:, 0], 0, :, :head_size] = _sink_keys(q.float()).bfloat16()
    if head_axis == 1:
        cache = cache.transpose(1, 2).contiguous().transpose(1, 2)
    step = [positions, cache, slots, table, lengths]
    weights = [norm1, w_qkv, mlp.matrix(hidden, heads * head_size), norm2]
    return [x, residual, *step, cos_sin, *weights, *mlp.weights(hidden, intermediate), eps]


def _sink_keys(q: Tensor) -> Tensor:
    """Large random keys would not do: a softmax amplifies the rounding of q near a tie."""
    scores = torch.full((*q.shape[:3], 1), _SINK_SCORE * q.shape[3] ** 0.5)
    return (q.mT @ torch.linalg.solve(q @ q.mT, scores)).squeeze(3)


def work(x: Tensor, residual: Tensor, positions: Tensor, cache: Tensor, *rest: Any) -> Work:
    _, _, lengths, _, _, w_qkv, w_o, _, w13, w2, _ = rest
    seen, slot, matrices = int(lengths.sum()), cache[0, 0].nbytes, [w_qkv, w_o, w13, w2]
    return Work(
        flops=2 * len(x) * sum(map(torch.numel, matrices)) + 4 * seen * w_o.shape[1],
        read_bytes=bytes_in([x, residual, *matrices]) + (seen - len(x)) * slot,
        written_bytes=2 * x.nbytes + len(x) * slot,
    )


_NORM = Operand("bfloat16", "hidden", kept=True)
_CACHE = ATTENTION.inputs["cache"].shape
REGION = Region(
    reference=reference,
    axes={**mlp.AXES, **ATTENTION.axes, "head_axis": (1, 2)},
    constraint=ATTENTION.constraint,
    inputs={
        "x": mlp.ROWS,
        "residual": mlp.ROWS,
        "positions": ROTARY.inputs["positions"],
        "cache": Operand("bfloat16", _CACHE, kept=True, in_place=True),
        "slots": Operand(
            "int64", "tokens", values=(-1, "tokens * context - 1"), indexes=("cache",),
            indexed_axes=2,
        ),
        "table": Operand(
            "int32", "tokens, context // page", indexes=("cache",), most_elements=2**31 - 1
        ),
        "lengths": Operand("int32", "tokens", values=(0, "context")),
        "cos_sin": Operand("bfloat16", f"{POSITIONS}, head_size", kept=True),
        "norm1": _NORM,
        "w_qkv": Operand(
            "bfloat16", "(heads + 2 * kv_heads) * head_size, hidden", kept=True, uncopied=True
        ),
        "w_o": Operand("bfloat16", "hidden, heads * head_size", kept=True, uncopied=True),
        "norm2": _NORM,
        **mlp.WEIGHTS,
    },
    outputs=[mlp.ROWS, mlp.ROWS, Operand("bfloat16", _CACHE)],
    arguments=arguments,
    work=work,
    served=lambda model: (model.hidden_size, model.intermediate_size, *model.attention, 16, 256, 2),
    usual={**mlp.USUAL, **ATTENTION.usual},
    decodes=True,
    tolerance=LONG_CHAIN_TOLERANCE,
    patterns=[STALE, "short", "page edges", "full", PADDED, SINKS],
    timed={"cuda": (4096, 14336, 32, 8, 128, 16, 256, 2), "cpu": (128, 64, 2, 1, 64, 16, 32, 2)},
    checked={
        "cuda": [
            (1, 2048, 8192, 32, 8, 64, 16, 32768, 2), (3, 576, 1536, 9, 3, 64, 32, 8192, 1),
            (7, 3072, 2880, 16, 16, 256, 16, 2048, 2), (33, 3584, 4864, 28, 4, 128, 64, 1024, 1),
            (129, 1024, 3072, 16, 1, 128, 16, 1024, 2), (1027, 1024, 2816, 8, 2, 128, 32, 64, 2),
        ],
        "cpu": [
            (1, 256, 64, 16, 1, 128, 16, 512, 2), (3, 192, 128, 9, 3, 64, 32, 256, 1),
            (2, 64, 192, 2, 2, 256, 16, 80, 2), (5, 320, 64, 4, 2, 128, 64, 192, 1),
        ],
    },
)  # fmt: skip
