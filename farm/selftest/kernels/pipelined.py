"""A warp-specialised silu_and_mul in Gluon. As "early", its loader signals before it has stored."""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

TARGET_REGION = "silu_and_mul"
STYLE = "plain"
BLOCK = gl.constexpr(1024)


@gluon.jit
def columns_of_block():
    return gl.program_id(1) * BLOCK + gl.arange(0, BLOCK, gl.BlockedLayout([8], [32], [4], [0]))


@gluon.jit
def load(up_ptr, width, stage, full, STYLE: gl.constexpr):
    columns = columns_of_block()
    up = gl.load(up_ptr + columns, columns < width)
    if STYLE == "early":
        mbarrier.arrive(full)
        stage.store(up)
    else:
        stage.store(up)
        mbarrier.arrive(full)


@gluon.jit
def activate(gate_ptr, out_ptr, width, stage, full):
    columns = columns_of_block()
    gate = gl.load(gate_ptr + columns, columns < width).to(gl.float32)
    mbarrier.wait(full, 0)
    up = stage.load(columns.type.layout).to(gl.float32)
    out = gate / (1 + gl.exp(-gate)) * up
    gl.store(out_ptr + columns, out.to(gl.bfloat16), columns < width)


@gluon.jit
def silu_and_mul(x_ptr, out_ptr, width, STYLE: gl.constexpr):
    row = gl.program_id(0).to(gl.int64)
    stage = gl.allocate_shared_memory(gl.bfloat16, [BLOCK], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=1)
    gate_ptr = x_ptr + row * 2 * width
    gl.warp_specialize(
        [
            (activate, (gate_ptr, out_ptr + row * width, width, stage, full)),
            (load, (gate_ptr + width, width, stage, full, STYLE)),
        ],
        [4],
    )
    mbarrier.invalidate(full)


def run(x):
    tokens, width = x.shape[0], x.shape[1] // 2
    out = torch.empty(tokens, width, dtype=x.dtype, device=x.device)
    silu_and_mul[tokens, triton.cdiv(width, BLOCK.value)](x, out, width, STYLE, num_warps=4)
    return out
