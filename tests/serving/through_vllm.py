"""Each region's arguments, passed through vLLM's own classes. It is run beside the plugins.

vLLM's kernels need a GPU, so a call that a plugin misses raises or gets the wrong mark.
"""

import sys
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.kernels.linear.scaled_mm import cutlass
from vllm.model_executor.layers.fused_moe import config as moe
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel
from vllm.model_executor.layers.fused_moe.prepare_finalize import no_dp_ep
from vllm.model_executor.layers.quantization.utils import quant_utils
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
from vllm.v1.attention.backends.flash_attn import FlashAttentionImpl, FlashAttentionMetadata

from farm.tasks.tensors import map_tensors, same_bits, tensors_in

BF16 = torch.bfloat16


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)


def rotary_embedding(positions, q, k, cos_sin):
    layer = RotaryEmbedding(q.shape[2], cos_sin.shape[1], len(cos_sin), 1e4, True, BF16)
    layer.cos_sin_cache = cos_sin
    return compiled(layer)(positions, q.flatten(1), k.flatten(1))


def linear(kind, a, a_scale, layer, weight_key, activation_key, *names):
    """The activations are as if the layer had quantised them."""
    config = cutlass.FP8ScaledMMLinearLayerConfig(
        weight_key, activation_key, layer.weight.shape, BF16, BF16
    )
    kind.is_supported = classmethod(lambda *_: (True, None))
    kernel = kind(config, *names)
    kernel.quant_fp8.forward = lambda *_, **__: (a, a_scale)
    kernel.logical_output_size = layer.weight.shape[1]
    return compiled(lambda x: kernel.apply_weights(layer, x))(a.to(BF16))


def fp8_gemm(a, b, a_scale, b_scale):
    keys = quant_utils.kFp8StaticChannelSym, quant_utils.kFp8DynamicTokenSym
    layer = SimpleNamespace(weight=b.T, weight_scale=b_scale)
    names = ["weight", "weight_scale", "input_scale", "input_scale_ub"]
    return linear(cutlass.CutlassFP8ScaledMMLinearKernel, a, a_scale, layer, *keys, names)


def fp8_gemm_block(a, b, a_scale, b_scale):
    keys = quant_utils.kFp8Static128BlockSym, quant_utils.kFp8Dynamic128Sym
    layer = SimpleNamespace(weight=b, weight_scale_inv=b_scale)
    return linear(cutlass.CutlassFp8BlockScaledMMKernel, a, a_scale, layer, *keys)


def moe_dispatch_384expert(topk_ids, block_size):
    assign = import_module("vllm.model_executor.layers.fused_moe.fused_moe")
    config = {"BLOCK_SIZE_M": block_size}
    return assign._prepare_expert_assignment(topk_ids, config, len(topk_ids), 8, 384, None)


def fused_moe(x, w13, w2, weights, ids, scales=moe.FUSED_MOE_UNQUANTIZED_CONFIG):
    count, silu = len(w2), MoEActivation.SILU
    config = moe.FusedMoEConfig(
        count, ids.shape[1], *w2.shape[1:], count, count, silu, "cpu",
        moe.RoutingMethodType.Default, moe.FusedMoEParallelConfig.make_no_parallel(), BF16,
    )  # fmt: skip
    experts = TritonExperts(config, scales)
    kernel = FusedMoEKernel(no_dp_ep.MoEPrepareAndFinalizeNoDPEPModular(), experts)
    return kernel.apply(x, w13, w2, weights, ids, silu, count, None, False)


def fused_moe_fp8_block(x, w13, w2, w13_scale, w2_scale, weights, ids):
    scales = moe.fp8_w8a8_moe_quant_config(w13_scale, w2_scale, block_shape=[128, 128])
    return fused_moe(x, w13, w2, weights, ids, scales)


def paged_decode_attention(q, cache, table, lengths, scale):
    _, heads, size = q.shape
    attention = FlashAttentionImpl(heads, size, scale, cache.shape[2], None, None, "auto")
    step = FlashAttentionMetadata(len(q), 1, None, 0, lengths, table, None, False, 0, *[None] * 3)
    out = torch.empty_like(q)
    attention.forward(None, q, None, None, cache.transpose(1, 2), step, output=out)
    return out


def mla_decode(q_latent, q_rope, cache, table, lengths, scale):
    mla = import_module("vllm.v1.attention.backends.mla.flashattn_mla")
    attention = mla.FlashAttnMLAImpl.__new__(mla.FlashAttnMLAImpl)
    vars(attention).update(kv_lora_rank=512, qk_rope_head_dim=64, scale=scale)
    attention.num_heads = q_latent.shape[1]
    decode = mla.FlashAttnMLADecodeMetadata(table, lengths, None, None, 1, 0)
    return attention.forward_mqa((q_latent, q_rope), cache, SimpleNamespace(decode=decode), None)[0]


def check(name):
    import_module(f"kernel_farm_plugin_{name}").register()
    region = import_module(f"farm.regions.{name}.spec").REGION
    shape = region.shapes("cpu", None)[2]
    arguments = region.draw(shape, "cpu")
    wanted = tensors_in(region.reference(*map_tensors(torch.clone, arguments)))
    got = tensors_in(globals()[name](*arguments))
    assert all(same_bits(*pair) for pair in zip(got, wanted, strict=True)), name
    assert sys.modules[f"kernel_farm_plugin_{name}.kernel._candidate"].calls == 1, name


if __name__ == "__main__":
    sys.modules["vllm.vllm_flash_attn"] = MagicMock()  # It cannot be imported with no GPU.
    with set_current_vllm_config(VllmConfig(device_config={"device": "cpu"})):
        for name in sys.argv[1:]:
            check(name)
