"""Two launches with ATen calls between, and the second in place. The file is its own task."""

import torch
import triton
import triton.language as tl


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(100)

    def forward(self, x):
        return torch.nn.functional.gelu(self.norm(x), approximate="tanh")


def get_inputs():
    return [torch.randn(4, 100)]


def get_init_inputs():
    return []


@triton.jit
def moments(x_ptr, sums_ptr, width):
    row, columns = tl.program_id(0), tl.arange(0, 128)
    x = tl.load(x_ptr + row * width + columns, columns < width, other=0.0)
    tl.store(sums_ptr + row * 2, tl.sum(x))
    tl.store(sums_ptr + row * 2 + 1, tl.sum(x * x))


@triton.jit
def normalise(y_ptr, mean_ptr, scale_ptr, weight_ptr, bias_ptr, width):
    row, columns = tl.program_id(0), tl.program_id(1) * 64 + tl.arange(0, 64)
    at, inside = y_ptr + row * width + columns, columns < width
    y = (tl.load(at, inside) - tl.load(mean_ptr + row)) * tl.load(scale_ptr + row)
    y = y * tl.load(weight_ptr + columns, inside) + tl.load(bias_ptr + columns, inside)
    tl.store(at, y * tl.sigmoid(1.5957691216 * (y + 0.044715 * y * y * y)), inside)


class ModelNew(Model):
    def forward(self, x):
        sums, y = x.new_empty(4, 2), x.clone()
        moments[(4,)](x, sums, 100)
        mean, square = (sums / 100).unbind(1)
        scale = (square - mean * mean + 1e-5).rsqrt()
        normalise[4, 2](y, mean.contiguous(), scale, self.norm.weight, self.norm.bias, 100)
        return y
