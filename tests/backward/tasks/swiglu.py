import torch

BACKWARD = True


class Model(torch.nn.Module):
    def forward(self, gate, up):
        return torch.nn.functional.silu(gate) * up


def get_inputs():
    return [torch.randn(7, 300).bfloat16(), torch.randn(7, 300).bfloat16()]


def get_init_inputs():
    return []
