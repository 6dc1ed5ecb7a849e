import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.sin() * 2


def get_inputs():
    return [torch.randn(4096, 2047)]


def get_init_inputs():
    return []
