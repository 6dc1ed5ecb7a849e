"""One block for each row. Both sizes are symbolic, so that one build serves every shape."""

from functools import cache

import cutlass
import torch
from cutlass import cute
from cutlass.cute.runtime import make_fake_compact_tensor, make_fake_stream

TARGET_REGION = "rms_norm"
WARPS = 8
THREADS = 32 * WARPS


@cute.kernel
def rms_norm(x: cute.Tensor, weight: cute.Tensor, out: cute.Tensor, eps: cutlass.Float32):
    thread, row, width = cute.arch.thread_idx()[0], cute.arch.block_idx()[0], x.shape[1]
    sums = cutlass.utils.SmemAllocator().allocate_tensor(cutlass.Float32, cute.make_layout(WARPS))
    squares = cutlass.Float32(0)
    for column in range(thread, width, THREADS):
        value = x[row, column].to(cutlass.Float32)
        squares += value * value
    squares = cute.arch.warp_reduction_sum(squares)
    if thread % 32 == 0:
        sums[thread // 32] = squares
    cute.arch.sync_threads()
    scale = cute.math.rsqrt(sums.load().reduce(cute.ReductionOp.ADD, 0.0, 0) / width + eps)
    for column in range(thread, width, THREADS):
        value = x[row, column].to(cutlass.Float32) * scale * weight[column].to(cutlass.Float32)
        out[row, column] = value.to(cutlass.BFloat16)


@cute.jit
def launch(x: cute.Tensor, weight: cute.Tensor, out: cute.Tensor, eps: cutlass.Float32, stream):
    rms_norm(x, weight, out, eps).launch(
        grid=(x.shape[0], 1, 1), block=(THREADS, 1, 1), stream=stream
    )


@cache
def compiled():
    tokens, width = cute.sym_int(), cute.sym_int()
    rows = make_fake_compact_tensor(cutlass.BFloat16, (tokens, width), stride_order=(1, 0))
    weight = make_fake_compact_tensor(cutlass.BFloat16, (width,))
    torchs_stream = make_fake_stream(use_tvm_ffi_env_stream=True)
    return cute.compile(launch, rows, weight, rows, 0.0, torchs_stream, options="--enable-tvm-ffi")


def run(x, weight, eps):
    out = torch.empty_like(x)
    compiled()(x, weight, out, eps)
    return out
