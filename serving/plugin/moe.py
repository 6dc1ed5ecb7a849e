"""What the hooks of the routed experts share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import calls, targets

PACKAGE = "vllm.model_executor.layers.fused_moe"
_APPLY = (
    "self hidden_states w1 w2 topk_ids topk_weights activation global_num_experts expert_map "
    "apply_router_weight_on_input shared_experts shared_experts_input"
)


def fits(config: Any) -> bool:
    """Whether a layer's `FusedMoEConfig` is within the contract."""
    return (
        config.in_dtype == torch.bfloat16
        and config.activation.value == "silu"
        and config.hidden_dim % 128 == config.intermediate_size_per_partition % 128 == 0
        and config.num_experts <= 384
        and config.experts_per_token <= 8
        and config.swiglu_limit is None
        and not (config.has_bias or config.is_lora_enabled)
        and config.dp_size == config.ep_size == 1
    )


def prefer_triton(weights: str, suits: Callable[[Any], bool]) -> None:
    """Has vLLM choose its Triton experts for the "bf16" or "fp8_block" layers that it `suits`.

    Its other back ends rearrange the weights as they load, and some do their own routing.
    """

    def in_order(shipped: Any, moe_config: Any, *keys: Any) -> list[Any]:
        chosen = keys == wanted and suits(moe_config)
        return sorted(shipped(moe_config, *keys), key=lambda b: not (chosen and b.name == "TRITON"))

    wanted: tuple[Any, ...]
    if weights == "bf16":
        oracle, parameters, wanted = "unquantized", "moe_config", ()
    else:
        oracle, parameters = "fp8", "moe_config weight_key activation_key"
        names = ("kFp8Static128BlockSym", "kFp8Dynamic128Sym")
        wanted = tuple(targets.find(f"{PACKAGE}.oracle.fp8:{name}") for name in names)
    targets.replace(f"{PACKAGE}.oracle.{oracle}:_get_priority_backends", in_order, parameters)


def replace_experts(scales_of: Callable[[Any, Tensor], list[Tensor] | None]) -> None:
    """`scales_of` gives None for experts and weights that are in another format."""
    triton = targets.find(f"{PACKAGE}.experts.triton_moe:TritonExperts")
    local = targets.find(f"{PACKAGE}.prepare_finalize.no_dp_ep:MoEPrepareAndFinalizeNoDPEPModular")
    largest: dict[Any, int] = {}

    def is_plain(kernel: Any, given: dict[str, Any]) -> bool:
        experts = kernel.fused_experts
        return (
            (type(experts), type(kernel.prepare_finalize)) == (triton, local)
            and fits(experts.moe_config)
            and given["activation"] == experts.moe_config.activation
            and experts.activation_config.clamp_limit is experts.post_gemm2_hook is None
            and experts.w1_bias is experts.w2_bias is given["expert_map"] is None
            and not (experts.defer_finalize or given["apply_router_weight_on_input"])
        )

    def apply(shipped: Any, self: Any, **given: Any) -> Tensor:
        scales = scales_of(self.fused_experts, given["w1"]) if is_plain(self, given) else None
        if scales is not None:
            tensors = [given["hidden_states"], given["w1"], given["w2"], *scales]
            tensors += [given["topk_weights"].float(), given["topk_ids"].int()]
            tensors = [tensor.contiguous() for tensor in tensors]
            if calls.supports(*tensors):
                if calls.may_decline() and len(tensors[0]) > largest.get(self, 0):
                    # vLLM sizes its workspace by the largest step of its start, and then locks it.
                    largest[self] = len(tensors[0])
                    shipped(self, **given)
                return calls.run(*tensors).contiguous()
        return shipped(self, **given)

    targets.replace(f"{PACKAGE}.modular_kernel:FusedMoEKernelModularImpl.apply", apply, _APPLY)
