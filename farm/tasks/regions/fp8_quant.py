"""run(x: bf16[T, H]) -> (float8_e4m3fn[T, H], float32[T, 1])"""

import torch

from farm.tasks.info import Place
from farm.tasks.region import Region, activations
from farm.tasks.task import wide


def reference(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    y = wide(x)
    scale = (y.abs().amax(-1, keepdim=True) / 448).clamp(min=1 / (448 * 512))
    q = (y / scale).clamp(-448, 448)
    return q if x.dtype == torch.float64 else q.to(torch.float8_e4m3fn), scale


REGION = Region(
    reference=reference,
    arguments=lambda tokens, width: [activations(tokens, width)],
    flops_per_input=4,
    width="hidden_size",
    place=Place(
        "vllm.model_executor.layers.quantization.input_quant_fp8:QuantFP8",
        tensors=1,
        conditions={"static": False, "use_per_token_if_dynamic": True, "num_token_padding": None},
    ),
    fp8_families=True,
)
