"""Dropout in training mode, in KernelBench's format."""

import torch


class Model(torch.nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def forward(self, x):
        return torch.nn.functional.dropout(x, self.rate)


def get_inputs():
    return [torch.randn(8, 1000)]


def get_init_inputs():
    return [0.1]
