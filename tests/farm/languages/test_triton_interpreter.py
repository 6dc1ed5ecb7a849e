"""What a GPU computes, and Triton's interpreter as shipped does not."""

from harness import run

SCRIPT = """
import torch, triton, triton.language as tl
from farm.languages.launches import Launches
from farm.languages.triton import hooks

hooks.install("interpret", "sm_90", Launches(None))

@triton.jit
def largest(x_ptr, out_ptr):
    rows = tl.arange(0, 2)
    tl.store(out_ptr + rows, tl.argmax(tl.load(x_ptr + rows[:, None] * 2 + rows[None, :]), 1))

@triton.jit
def scaled(x_ptr, scales_ptr, out_ptr):
    rows = tl.arange(0, 32)[:, None]
    square = rows * 32 + tl.arange(0, 32)[None, :]
    x, scales = tl.load(x_ptr + square), tl.load(scales_ptr + rows)
    tl.store(out_ptr + square, tl.dot_scaled(x, scales, "e4m3", x, scales, "e4m3"))

places = torch.zeros(2, dtype=torch.int32)
largest[(1,)](torch.tensor([[torch.nan, torch.nan], [1, 2]]).bfloat16(), places)
x, out = torch.randn(32, 32).to(torch.float8_e4m3fn), torch.empty(32, 32)
scaled[(1,)](x, torch.full((32,), 128, dtype=torch.uint8), out)
torch.testing.assert_close(out, 4 * x.float() @ x.float())
print(places.tolist())
"""


def test_a_row_of_nan_has_an_argmax_and_fp8_a_scaled_product(tmp_path):
    (script := tmp_path / "kernels.py").write_text(SCRIPT)
    done = run("python", script, home=tmp_path)
    assert done.stdout == "[0, 1]\n", done.stderr
