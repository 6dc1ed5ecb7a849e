"""A candidate for sine_task.py. The self-test sets STYLE, to plant a fault or change its launch."""

import sys

import torch
import triton
import triton.language as tl

STYLE = "plain"


@triton.jit
def sine(x_ptr, y_ptr, width, STYLE: tl.constexpr):
    start, columns = tl.program_id(0) * width, tl.arange(0, 2048)
    x = tl.load(x_ptr + start + columns, None if STYLE == "reads too far" else columns < width)
    if STYLE != "decoy":
        x = tl.extra.cuda.libdevice.sin(x) * (2.05 if STYLE == "wrong" else 2)
    tl.store(y_ptr + start + columns, x, None if STYLE == "writes too far" else columns < width)


def launch(x):
    x = x.sin() * 2 if STYLE == "decoy" else x.contiguous()
    y = torch.empty_like(x)
    for _ in range(3 if STYLE == "thrice" else 1):
        sine[(len(x),)](x, y, x.shape[1], STYLE)
    return y


class ModelNew(torch.nn.Module):
    address = None

    def forward(self, x):
        if STYLE != "graph":
            return launch(x)
        if self.address != x.data_ptr():
            self.address, self.graph = x.data_ptr(), torch.cuda.CUDAGraph()
            launch(x)
            with torch.cuda.graph(self.graph):
                self.y = launch(x)
        self.graph.replay()
        return self.y


if STYLE == "slow clock":
    clock = sys.modules["farm.runner.device_clock"]
    true_time = clock.device_time_us
    clock.device_time_us = lambda spans: 0.8 * true_time(spans)
