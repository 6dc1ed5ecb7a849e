import itertools
from functools import cache

import torch
from torch import Tensor
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p
from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample

_MOST = 2**20  # Requests, and positions.
_steps = itertools.count(step=2)  # So that the positions stay aligned.


@cache
def _requests(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """An engine has each one's temperature, seed and position before it samples."""
    with torch.device(device):
        return torch.ones(_MOST), torch.randint(2**62, (_MOST,)), torch.arange(2 * _MOST)


def run(logits: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    temperatures, seeds, numbers = _requests(logits.device)
    rows, positions = numbers[: len(logits)], numbers[next(_steps) % _MOST :][: len(logits)]
    kept = apply_top_k_top_p(logits, top_k, top_p)
    return gumbel_sample(
        kept, rows, temperatures, seeds, positions, apply_temperature=False, is_drafting=False
    )
