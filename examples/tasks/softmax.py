"""A task in KernelBench's format."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)


def get_inputs():
    return [torch.rand(8, 3000)]


def get_init_inputs():
    return []
