"""Causal attention with an online softmax in base 2. The file is its own task."""

import torch
import triton
import triton.language as tl


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        future = torch.ones(40, 40, dtype=torch.bool, device=q.device).triu(1)
        return (q @ k.T / 4).masked_fill(future, -torch.inf).softmax(1) @ v


def get_inputs():
    return [torch.randn(40, 16) for _ in range(3)]


def get_init_inputs():
    return []


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, out_ptr, length, scale):
    rows, dims = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    q = tl.load(q_ptr + rows * 16 + dims, rows < length, other=0.0)
    top = tl.full((16, 1), float("-inf"), tl.float32)
    weight, total = tl.zeros((16, 1), tl.float32), tl.zeros((16, 16), tl.float32)
    for start in range(0, tl.program_id(0) * 16 + 16, 16):
        past = start + tl.arange(0, 16)
        at, inside = past[:, None] * 16 + dims, past[:, None] < length
        scores = tl.dot(q, tl.load(k_ptr + at, inside, 0.0).T, input_precision="ieee") * scale
        scores = tl.where(past[None, :] < rows + 1, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1, keep_dims=True))
        weights, shrink = tl.exp2(scores - new_top), tl.exp2(top - new_top)
        v = tl.load(v_ptr + at, inside, 0.0)
        total = total * shrink + tl.dot(weights, v, input_precision="ieee")
        weight = weight * shrink + tl.sum(weights, 1, keep_dims=True)
        top = new_top
    tl.store(out_ptr + rows * 16 + dims, total / weight, rows < length)


class ModelNew(torch.nn.Module):
    def forward(self, q, k, v):
        out = torch.empty_like(q)
        attend[(3,)](q, k, v, out, 40, 1.44269504 / 4)
        return out
