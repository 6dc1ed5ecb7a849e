"""The ops that a starter gives to its own kernels, which `cuda.py` and `cpu.py` define."""

import torch

from serving.capture.parts.cpu import elementwise, product


def linear(x, weight, bias=None):
    total = product(x.reshape(-1, x.shape[-1]), weight)
    return (total if bias is None else total + bias).to(x.dtype).view(*x.shape[:-1], len(weight))


def combined(a, b, multiply):
    dtype = torch.result_type(a, b)
    b = b if torch.is_tensor(b) else torch.full((), b, device=a.device)
    a, b = (x.contiguous() for x in torch.broadcast_tensors(a.float(), b.float()))
    return elementwise(a, b, multiply).to(dtype)


def mul(a, b):
    return combined(a, b, multiply=True)


def add(a, b):
    return combined(a, b, multiply=False)


def sub(a, b):
    return add(a, -b)


def relu(x, inplace=False):
    return mul(x, x > 0)


def silu(x, inplace=False):
    return mul(x, x.float().sigmoid()).to(x.dtype)


def gelu(x, approximate="none"):
    y = x.float()
    if approximate == "tanh":
        return mul(y, (1.5957691216 * (y + 0.044715 * y**3)).sigmoid()).to(x.dtype)
    return mul(y, torch.erfc(y * -(0.5**0.5)) / 2).to(x.dtype)


def layer_norm(x, normalized_shape, weight=None, bias=None, eps=1e-5):
    axes = tuple(range(-len(normalized_shape), 0))
    variance, mean = torch.var_mean(x.float(), axes, correction=0, keepdim=True)
    y = mul(x - mean, (variance + eps).rsqrt())
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)
