"""Small tasks and Triton candidates, made from an expression."""

import textwrap


def task(forward, inputs="torch.randn(8, 256)", init="pass"):
    return textwrap.dedent(f"""
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                {init}
            def forward(self, x):
                return {forward}
        get_inputs = lambda: [{inputs}]
        get_init_inputs = list
    """)


def elementwise(value, *, init="pass", extra="x", before="x", after="out"):
    return textwrap.dedent(f"""
        import torch, triton, triton.language as tl
        @triton.jit
        def kernel(x_ptr, w_ptr, out_ptr):
            i = tl.program_id(0) * 256 + tl.arange(0, 256)
            x, w = tl.load(x_ptr + i), tl.load(w_ptr + i % 256)
            tl.store(out_ptr + i, {value})
        class ModelNew(torch.nn.Module):
            def __init__(self):
                super().__init__()
                {init}
            def forward(self, x):
                out = torch.empty(8, 256, device="cuda")
                kernel[(8,)]({before}, {extra}, out)
                return {after}
    """)
