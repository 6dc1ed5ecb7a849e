import torch
import triton
import triton.language as tl


@triton.jit
def backward(x_ptr, w_ptr, z_ptr, dy_ptr, dx_ptr, dw_ptr, m, n, k, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    depth = tl.arange(0, 64)[None, :]
    inside = (rows < m) & (depth < k)
    x = tl.load(x_ptr + rows * k + depth, inside, other=0.0)
    dx = tl.zeros((TILE, 64), tl.float32)
    for start in range(0, n, TILE):
        units = start + tl.arange(0, TILE)
        at, given = rows * n + units[None, :], (rows < m) & (units[None, :] < n)
        z = tl.load(z_ptr + at, given, other=0.0)
        slope = 0.5 * (1.0 + tl.erf(z * 0.70710678)) + z * tl.exp(-0.5 * z * z) * 0.39894228
        dz = tl.load(dy_ptr + at, given, other=0.0) * slope
        at_weight, held = units[:, None] * k + depth, (units[:, None] < n) & (depth < k)
        dx += tl.dot(dz, tl.load(w_ptr + at_weight, held, other=0.0), input_precision="ieee")
        tl.atomic_add(dw_ptr + at_weight, tl.dot(dz.T, x, input_precision="ieee"), held)
    tl.store(dx_ptr + rows * k + depth, dx, inside)


class Op(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight, z := x @ weight.T)
        return torch.nn.functional.gelu(z)

    @staticmethod
    def backward(context, dy):
        x, weight, z = context.saved_tensors
        gradients = torch.empty_like(x), torch.zeros_like(weight)
        backward[(triton.cdiv(len(x), 32),)](
            x, weight, z, dy, *gradients, len(x), *weight.shape, 32
        )
        return gradients


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(50, 40, bias=False)

    def forward(self, x):
        return Op.apply(x, self.layer.weight)
