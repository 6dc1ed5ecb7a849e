"""One pick from the four likeliest of each row, in KernelBench's format."""

import torch


class Model(torch.nn.Module):
    def forward(self, logits):
        least = logits.topk(4).values[:, -1:]
        weights = logits.masked_fill(logits < least, -torch.inf).softmax(-1)
        return weights.multinomial(1)[:, 0]


def get_inputs():
    return [torch.randn(4096, 16)]


def get_init_inputs():
    return []
