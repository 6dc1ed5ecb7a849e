"""One block for each row. The token count is dynamic, so that one build serves each width."""

from functools import cache

import tilelang
import tilelang.language as T

TARGET_REGION = "rms_norm"
THREADS = 256


@cache
@tilelang.jit(out_idx=[2])
def rms_norm(width, eps):
    tokens, padded = T.dynamic("tokens"), -(-width // THREADS) * THREADS

    @T.prim_func
    def main(
        x: T.Tensor((tokens, width), "bfloat16"),
        weight: T.Tensor((width,), "bfloat16"),
        out: T.Tensor((tokens, width), "bfloat16"),
    ):
        with T.Kernel(tokens, threads=THREADS) as row:
            values = T.alloc_fragment((1, padded), "float32")
            squares = T.alloc_fragment((1, padded), "float32")
            total = T.alloc_fragment((1,), "float32")
            for i, j in T.Parallel(1, padded):
                values[i, j] = T.if_then_else(j < width, T.float32(x[row, j]), 0)
                squares[i, j] = values[i, j] * values[i, j]
            T.reduce_sum(squares, total, dim=1)
            for i, j in T.Parallel(1, padded):
                if j < width:
                    scale = T.rsqrt(total[i] / width + eps)
                    out[row, j] = values[i, j] * scale * T.float32(weight[j])

    return main


def run(x, weight, eps):
    return rms_norm(x.shape[1], eps)(x, weight)
