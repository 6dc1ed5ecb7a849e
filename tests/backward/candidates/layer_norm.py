import torch
import triton
import triton.language as tl


@triton.jit
def backward(x_ptr, w_ptr, dy_ptr, dx_ptr, dw_ptr, db_ptr, height, width, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, 256)[None, :]
    inside = (rows < height) & (columns < width)
    at = rows * width + columns
    x, dy = tl.load(x_ptr + at, inside, other=0.0), tl.load(dy_ptr + at, inside, other=0.0)
    centred = tl.where(inside, x - tl.sum(x, 1, keep_dims=True) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / width + 1e-5)
    normed = centred * scale
    weighted = dy * tl.load(w_ptr + columns, columns < width, other=0.0)
    along = tl.sum(weighted * normed, 1, keep_dims=True) / width
    mean = tl.sum(weighted, 1, keep_dims=True) / width
    tl.store(dx_ptr + at, (weighted - normed * along - mean) * scale, inside)
    tl.atomic_add(dw_ptr + columns, tl.sum(dy * normed, 0, keep_dims=True), columns < width)
    tl.atomic_add(db_ptr + columns, tl.sum(dy, 0, keep_dims=True), columns < width)


class Op(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias):
        context.save_for_backward(x, weight)
        return torch.nn.functional.layer_norm(x, weight.shape, weight, bias)

    @staticmethod
    def backward(context, dy):
        x, weight = context.saved_tensors
        gradients = torch.empty_like(x), torch.zeros_like(weight), torch.zeros_like(weight)
        backward[(triton.cdiv(len(x), 8),)](x, weight, dy, *gradients, *x.shape, 8)
        return gradients


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(200)

    def forward(self, x):
        return Op.apply(x, self.norm.weight, self.norm.bias)
