"""Sampling with a top-k or a top-p, in the steps that vLLM would give to a fused sampler."""

from typing import Any

import torch
from torch import Tensor

from . import calls, targets


def install() -> None:
    ranks = targets.find("vllm.distributed:get_tensor_model_parallel_world_size")
    processed_modes = targets.find("vllm.config.model:PROCESSED_LOGPROBS_MODES")

    def sample(
        shipped: Any,
        self: Any,
        logits: Tensor,
        requests: Tensor,
        on_the_host: Any,
        positions: Tensor,
        top_k: Tensor | None,
        top_p: Tensor | None,
        use_fused_sampler: bool,
    ) -> tuple[Tensor, Tensor]:
        (tokens, vocabulary), states = logits.shape, self.sampling_states
        if (
            not (top_k is top_p is None or self.return_sampling_mask or self.use_fp64_gumbel)
            and not (states.any_greedy(on_the_host) or states.any_explicit_seed(on_the_host))
            and self.logprobs_mode not in processed_modes
            and logits.dtype == torch.float32
            and logits.is_contiguous()
            and tokens
            and 16 <= vocabulary <= 2**19
            and ranks() == 1  # Or all would have to pick alike, which no level checks.
        ):
            k = states.top_k.gpu[requests] if top_k is None else top_k
            p = states.top_p.gpu[requests] if top_p is None else top_p
            if calls.supports(logits, k, p):
                return calls.run(logits, k, p).contiguous(), logits
        given = logits, requests, on_the_host, positions, top_k, top_p, use_fused_sampler
        return shipped(self, *given)

    targets.replace(
        "vllm.v1.worker.gpu.sample.sampler:Sampler._sample_random",
        sample,
        "self processed_logits expanded_idx_mapping idx_mapping_np pos top_k top_p "
        "use_fused_sampler",
    )
