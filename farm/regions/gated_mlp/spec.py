"""run(x: bf16[T, H], w13: bf16[2I, H], w2: bf16[H, I]) -> bf16[T, H]

Llama's MLP block. The first I rows of w13 are the gate's, and the rest the up projection's.
H and I are multiples of 64, H up to 16384 and I up to 32768. Inputs are contiguous.
"""

import torch

from farm.regions.gated_mlp.reference import reference
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import TOKENS, WIDTHS, Region, Work, multiples_of
from farm.tasks.sizes import usual
from farm.tasks.tensors import bytes_in


def matrix(rows: int, columns: int) -> torch.Tensor:
    return draws.normal(rows, columns).mul_(columns**-0.5)


def weights(hidden: int, intermediate: int) -> list[torch.Tensor]:
    return [matrix(2 * intermediate, hidden), matrix(hidden, intermediate)]


def work(x: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor) -> Work:
    return Work(flops=2 * len(x) * (w13.numel() + w2.numel()), read_bytes=bytes_in([x, w13, w2]))


AXES = {"tokens": TOKENS, "hidden": WIDTHS, "intermediate": multiples_of(64, 32768)}
USUAL = {"hidden": usual.WIDTHS, "intermediate": usual.WIDTHS}
ROWS = Operand("bfloat16", "tokens, hidden")
WEIGHTS = {
    "w13": Operand("bfloat16", "2 * intermediate, hidden", kept=True, uncopied=True),
    "w2": Operand("bfloat16", "hidden, intermediate", kept=True, uncopied=True),
}
REGION = Region(
    reference=reference,
    axes=AXES,
    inputs={"x": ROWS, **WEIGHTS},
    outputs=[ROWS],
    arguments=lambda tokens, hidden, intermediate: [
        draws.normal(tokens, hidden), *weights(hidden, intermediate)
    ],
    work=work,
    served=lambda model: (model.hidden_size, model.intermediate_size),
    usual=USUAL,
    timed={"cuda": (4096, 14336), "cpu": (128, 128)},  # Llama 3 8B's, and a small one.
    checked={
        "cuda": [
            (3, 576, 1536), (7, 2880, 2880), (33, 7168, 2304), (129, 896, 4864), (1027, 2048, 8192),
            (4099, 1024, 3072),
        ],
        "cpu": [(2, 64, 320), (3, 576, 192), (7, 192, 64), (129, 64, 64)],
    },
)  # fmt: skip
