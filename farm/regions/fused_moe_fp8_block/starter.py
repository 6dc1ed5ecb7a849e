"""A mixture of FP8 experts as two grouped matrix products. Torch sorts, activates and sums."""

import torch
import triton
import triton.language as tl

TARGET_REGION = "fused_moe_fp8_block"


@triton.jit
def multiply(a_ptr, w_ptr, scale_ptr, out_ptr, order_ptr, bounds_ptr, copies, n, k):
    expert = tl.program_id(0).to(tl.int64)
    first, last = tl.load(bounds_ptr + expert), tl.load(bounds_ptr + expert + 1)
    for start in range(first, last, 64):
        scales = scale_ptr + (expert * (n // 128) + tl.program_id(1)) * (k // 128)
        columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
        places = start + tl.arange(0, 64)[:, None]
        rows = tl.load(order_ptr + places, places < last, other=0)
        total = tl.zeros((64, 128), tl.float32)
        for group in range(k // 128):
            steps = group * 128 + tl.arange(0, 128)
            a = tl.load(a_ptr + rows // copies * k + steps[None, :]).to(tl.float32)
            step = tl.maximum(tl.max(tl.abs(a), 1, keep_dims=True), 1e-10) / 448
            w = tl.load(w_ptr + (expert * n + columns) * k + steps[:, None])
            total += tl.dot((a / step).to(tl.float8e4nv), w) * step * tl.load(scales + group)
        tl.store(out_ptr + rows * n + columns, total, places < last)


def run(x, w13, w2, w13_scale, w2_scale, topk_weights, topk_ids):
    experts, order = topk_ids.flatten().sort()
    numbers = torch.arange(len(w13) + 1, dtype=torch.int32, device=x.device)
    bounds = torch.searchsorted(experts, numbers, out_int32=True)

    def product(a, w, scale):
        _, n, k = w.shape
        out = a.new_empty(len(order), n)
        multiply[len(w), n // 128](a, w, scale, out, order, bounds, len(order) // len(a), n, k)
        return out

    gate, up = product(x, w13, w13_scale).chunk(2, -1)
    parts = product(torch.nn.functional.silu(gate) * up, w2, w2_scale).view(*topk_ids.shape, -1)
    return (parts * topk_weights[..., None]).sum(1).to(x.dtype)
