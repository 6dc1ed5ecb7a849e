import triton
import triton.language as tl


@triton.jit
def scaled_add(x_ptr, y_ptr, out_ptr, scale, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < count).to(tl.float32)
    y = tl.load(y_ptr + at, mask=at < count).to(tl.float32)
    tl.store(out_ptr + at, x + scale * y, mask=at < count)


def run(x, y, scale, out):
    scaled_add[(triton.cdiv(x.numel(), 2048),)](x, y, out, scale, x.numel(), BLOCK=2048)
