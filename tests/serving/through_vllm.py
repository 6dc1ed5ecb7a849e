"""Each region's plugin in vLLM, on a stood-in GPU: python through_vllm.py ARCH REGION...

It is run beside the plugins, and prints what it finds as JSON. vLLM's kernels need a real GPU, so
a call that a plugin misses raises or gets the wrong mark.
"""

# ruff: noqa: E402
import json
import sys
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace

import torch
from stand_in_gpu import NeedsResult, WithoutKernels, compiled, model_of, stand_in

stand_in(sys.argv[1])

from vllm.config import get_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.kernels import linear as linear_kernels
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization.utils import (
    marlin_utils_test,
    nvfp4_emulation_utils,
    nvfp4_utils,
    quant_utils,
)
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import process_weights_after_loading
from vllm.scalar_type import scalar_types
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.utils import AttentionGroup

from farm.patching.vllm import DUMMY_WEIGHT
from farm.regions.nvfp4_gemm import reference as nvfp4
from farm.regions.w4a16_gemm import reference as w4a16
from farm.runner.fake_cuda.stand_in import PretendCuda
from farm.schema.config_files import load_options
from farm.tasks.region_folder import RegionFolder
from farm.tasks.tensors import map_tensors, tensors_in
from serving.engine.back_ends import back_ends_of

BF16, META = torch.bfloat16, torch.device("meta")
OPTIONS = load_options("full")
DUMMY_WEIGHT.replace(lambda *_, **__: None)


def model_for(region, **changes):
    setup = OPTIONS.setup_for(region, "cuda")
    model = setup.model.model_copy(update={"num_hidden_layers": 1, **changes})
    return model_of(setup.model_copy(update={"model": model}))


def first(kind, model):
    return next(layer for layer in model.modules() if isinstance(layer, kind))


def rotary_embedding(positions, q, k, cos_sin):
    with model_for("rotary_embedding"):
        layer = RotaryEmbedding(q.shape[2], cos_sin.shape[1], len(cos_sin), 1e4, True, BF16)
    layer.cos_sin_cache = cos_sin
    turned = compiled(layer, positions, q.flatten(1), k.flatten(1))
    return [new.view(old.shape) for new, old in zip(turned, (q, k), strict=True)]


def linear(a, a_scale, b, layer, activation_key, weight_key):
    """The activations are as if the layer had quantised them."""
    with model_for("fp8_gemm"):
        kernel = linear_kernels.init_fp8_linear_kernel(
            activation_key, weight_key, BF16, BF16, b.shape
        )
    kernel.quant_fp8.forward = lambda *_, **__: (a, a_scale)
    return compiled(lambda x: kernel.apply_weights(layer, x), a.to(BF16))


def fp8_gemm(a, b, a_scale, b_scale):
    layer = SimpleNamespace(weight=b.T, weight_scale=b_scale)
    keys = quant_utils.kFp8DynamicTokenSym, quant_utils.kFp8StaticChannelSym
    return linear(a, a_scale, b, layer, *keys)


def fp8_gemm_block(a, b, a_scale, b_scale):
    layer = SimpleNamespace(weight=b, weight_scale_inv=b_scale)
    keys = quant_utils.kFp8Dynamic128Sym, quant_utils.kFp8Static128BlockSym
    return linear(a, a_scale, b, layer, *keys)


def moe_dispatch_384expert(topk_ids, block_size):
    assign = import_module("vllm.model_executor.layers.fused_moe.fused_moe")
    config = {"BLOCK_SIZE_M": block_size}
    return assign._prepare_expert_assignment(topk_ids, config, len(topk_ids), 8, 384, None)


def experts(region, x, routing, **weights):
    count, hidden, intermediate = weights["w2_weight"].shape
    sizes = {"n_routed_experts": count, "num_experts_per_tok": routing[0].shape[1]}
    with model_for(
        region, hidden_size=hidden, moe_intermediate_size=intermediate, **sizes
    ) as model:
        layer = first(RoutedExperts, model)
        for name, weight in weights.items():
            setattr(layer, name, torch.nn.Parameter(weight, requires_grad=False))
        layer.quant_method.process_weights_after_loading(layer)
        return layer.forward_modular(x, *routing)


def fused_moe(x, w13, w2, *routing):
    return experts("fused_moe", x, routing, w13_weight=w13, w2_weight=w2)


def fused_moe_fp8_block(x, w13, w2, w13_scale, w2_scale, *routing):
    scales = {"w13_weight_scale_inv": w13_scale, "w2_weight_scale_inv": w2_scale}
    return experts("fused_moe_fp8_block", x, routing, w13_weight=w13, w2_weight=w2, **scales)


def w4a16_gemm(x, b, scales):
    """The layer loads the weights from a checkpoint's layout."""
    codes = (w4a16.dequantised(b, torch.ones_like(scales)) + 8).int()
    checkpoint = {
        "weight_packed": quant_utils.pack_rows(codes, 4, *codes.shape).T,
        "weight_scale": scales.unflatten(1, (-1, 8, 8)).mT.flatten(1).T,
    }
    with model_for("w4a16_gemm") as model:
        layer = first(LinearBase, model)
    for name, value in checkpoint.items():
        own = getattr(layer, name)
        loaded = torch.Tensor._make_subclass(type(own), value.contiguous())
        vars(loaded).update(vars(own))
        setattr(layer, name, loaded)
    layer.scheme.kernel.process_weights_after_loading(layer)
    return compiled(lambda x: layer.scheme.kernel.apply_weights(layer, x), x)


def nvfp4_gemm(a, b, a_scale, b_scale, alpha):
    """The activations are as if the layer had quantised them."""
    with model_for("nvfp4_gemm") as model:
        kernel = first(LinearBase, model).scheme.kernel
    sizes = {"output_size_per_partition": len(b), "input_size_per_partition": 2 * b.shape[1]}
    layer = SimpleNamespace(weight=b, weight_scale=b_scale, alpha=alpha, **sizes)
    quantised = SimpleNamespace(data=a, scale=a_scale, orig_shape=a.shape)
    kernel.prepare_input = lambda *_: quantised
    return compiled(lambda x: kernel.apply_weights(layer, x), a.to(BF16))


def top_k_top_p_sampling(logits, top_k, top_p):
    states = SimpleNamespace(any_greedy=lambda _: False, any_explicit_seed=lambda _: False)
    sampler = SimpleNamespace(
        sampling_states=states, logprobs_mode="raw_logprobs", return_sampling_mask=False,
        use_fp64_gumbel=False,
    )  # fmt: skip
    with model_for("top_k_top_p_sampling"):
        torch.manual_seed(0)
        return Sampler._sample_random(sampler, logits, None, None, None, top_k, top_p, False)[0]


def paged_prefill_attention(q, cache, table, starts, lengths, chunk, scale):
    step = {"query_start_loc": starts, "query_start_loc_cpu": starts, "max_query_len": chunk}
    return paged_decode_attention(q, cache, table, lengths, scale, **step)


def paged_decode_attention(q, cache, table, lengths, scale, **step):
    """With the cache in the order that its back end asks for."""
    with model_for("paged_decode_attention"), PretendCuda("meta"):
        layer = Attention(q.shape[1], q.shape[2], scale, cache.shape[2], prefix="own")
    cache = cache.transpose(1, 2)
    if layer.attn_backend.supported_kv_cache_layouts():
        cache = cache.contiguous()
    group = AttentionGroup(layer.attn_backend, ["own"], None, 0)
    group.metadata_builders = [SimpleNamespace(build=lambda *_: object())]
    common = SimpleNamespace(
        causal=True, rswa_prefix_lens=None, num_actual_tokens=len(q), num_reqs=len(table),
        seq_lens=lengths, block_table_tensor=table, **{"max_query_len": 1} | step,
    )  # fmt: skip
    step, out = group.build_metadata(common), torch.empty_like(q)
    return layer.impl.forward(layer, q, None, None, cache, step, output=out, output_scale=None)


def mla_decode(q_latent, q_rope, cache, table, lengths, scale):
    heads = dict.fromkeys(["num_attention_heads", "num_key_value_heads"], q_latent.shape[1])
    with model_for("mla_decode", **heads) as model:
        layer = first(MLAAttention, model)
    layer.impl.scale, decode = scale, SimpleNamespace(block_table=table, seq_lens=lengths)
    step = SimpleNamespace(max_query_len=1, decode=decode)
    return layer.impl.forward_mqa((q_latent, q_rope), cache, step, layer)[0]


def gated_mlp(x, w13, w2):
    with model_for(
        "gated_mlp", hidden_size=len(w2), intermediate_size=w2.shape[1], head_dim=64
    ) as model:
        mlp = model.model.layers[0].mlp
    for layer, weight in ((mlp.gate_up_proj, w13), (mlp.down_proj, w2)):
        layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    return compiled(mlp, x)


def arguments_of(name):
    region = import_module(f"farm.regions.{name}.spec").REGION
    return region, region.draw(region.shapes("cpu", None)[2], "cpu")


def gets_its_arguments(name):
    """And vLLM gets its answer."""
    region, arguments = arguments_of(name)
    torch.manual_seed(0)
    wanted = tensors_in(region.reference(*map_tensors(torch.clone, arguments)))
    got = tensors_in(globals()[name](*arguments))
    for pair in zip(got, wanted, strict=True):
        torch.testing.assert_close(*pair)
    return sys.modules[f"kernel_farm_plugin_{name}.calls"].runs == 1


def ops_of_baseline(name):
    """vLLM's C++ ops that it calls, which checks their arguments."""
    baseline = import_module(f"farm.regions.{name}.baseline")
    arguments = map_tensors(lambda tensor: tensor.to(META), arguments_of(name)[1])
    with WithoutKernels() as watch, PretendCuda("meta"), suppress(NeedsResult):
        baseline.run(*arguments)
    return sorted({op.name() for op in watch.ops if op.namespace != "aten"})


def layouts_that_are_read_right():
    """vLLM packs a matrix, and the region's reference unpacks it."""
    weights = torch.randn(256, 192)
    wanted, *packed = marlin_utils_test.marlin_quantize(weights, scalar_types.uint4b8, 64)
    is_right = {"w4a16_gemm": torch.equal(w4a16.dequantised(*packed), wanted)}
    pairs = torch.randint(256, (200, 96), dtype=torch.uint8)
    scales = torch.rand(200, 12).to(torch.float8_e4m3fn)
    wanted = nvfp4_emulation_utils.dequantize_to_dtype(
        pairs, scales, torch.ones(()), torch.float32, swizzle=False
    )
    with PretendCuda("cpu"):
        swizzled = nvfp4_utils.swizzle_blockscale(scales)
    is_right["nvfp4_gemm"] = torch.equal(nvfp4.dequantised(pairs, swizzled, torch.float32), wanted)
    return is_right


class Traced(Exception):
    pass


def regions_traced_in(model):
    """The plugins' ops in the graph that torch.compile makes of it."""
    config, found = get_current_vllm_config(), set()

    def note(graph, _):
        found.update(str(node.target) for node in graph.graph.nodes)
        raise Traced

    with WithoutKernels(), PretendCuda("meta"), META:
        get_model_loader(config.load_config).load_weights(model, config.model_config)
        process_weights_after_loading(model, config.model_config, META)
    for layer in model.modules():
        layer.do_not_compile = True  # By vLLM itself.
    tokens = torch.zeros(64, dtype=torch.long, device=META)
    with set_forward_context(None, config), suppress(torch._dynamo.exc.BackendCompilerFailed):
        compiled(model, tokens, tokens.clone(), backend=note)
    ops = (name.removeprefix("kernel_farm_plugin_") for name in found if "kernel_farm" in name)
    return {op.partition(".")[0] for op in ops}


def back_ends():
    found = {}
    for region in ("rms_norm", "fp8_gemm", "fused_moe", "fused_moe_fp8_block"):
        with model_for(region) as model:
            found[OPTIONS.setup_for(region, "cuda").name] = back_ends_of(model)
    return found


def main(arch, *names):
    found, layered = {"production": back_ends()}, [name for name in names if name in globals()]
    if arch == "sm_90":  # Others need kernels that are built for the GPU as they are called.
        in_cpp = (name for name in names if RegionFolder(name).baseline and "sampling" not in name)
        found["baselines"] = {name: ops_of_baseline(name) for name in in_cpp}
        found["layouts"] = layouts_that_are_read_right()
    if names:
        for name in names:
            import_module(f"kernel_farm_plugin_{name}").register()
        found |= {"with_plugins": back_ends(), "traced": []}
        for region in ("fp8_gemm", "fp8_gemm_block"):
            with model_for(region) as model:
                found["traced"] += regions_traced_in(model)
        runnable = (name for name in layered if (name, arch) != ("nvfp4_gemm", "sm_90"))
        found["served"] = list(filter(gets_its_arguments, runnable))
    print(json.dumps(found))


with torch.no_grad():
    main(*sys.argv[1:])
