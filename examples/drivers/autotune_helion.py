"""The same search over a Helion kernel's configurations, in place of Helion's own autotuner.

python examples/drivers/autotune_helion.py [SERVING_SETUP]
"""

import sys

from autotune import tune

KERNEL = """
import helion
import helion.language as hl
import torch

@helion.kernel(
    config=helion.Config(block_sizes=[$rows, $columns], num_warps=$warps), static_shapes=False
)
def silu_and_mul(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    out = torch.empty(gate.size(), dtype=gate.dtype, device=gate.device)
    for tile in hl.tile(out.size()):
        wide = gate[tile].to(torch.float32)
        out[tile] = (wide * torch.sigmoid(wide) * up[tile].to(torch.float32)).to(out.dtype)
    return out

def run(x):
    return silu_and_mul(*x.chunk(2, dim=1))
"""
SPACE = {"rows": [1, 4], "columns": [512, 2048], "warps": [4]}

if __name__ == "__main__":
    tune(KERNEL, "silu_and_mul", SPACE, *sys.argv[1:])
