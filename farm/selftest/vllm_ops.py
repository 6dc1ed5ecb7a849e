"""vLLM's own op for each region, written as a candidate."""

from farm.tasks.region_folder import RegionFolder

_IMPORTS = "import torch\nfrom vllm import _custom_ops as ops\n"
_SMALL_OPS = {
    "rms_norm": """
def run(x, weight, eps):
    out = torch.empty_like(x)
    ops.rms_norm(out, x, weight, eps)
    return out
""",
    "fused_add_rms_norm": """
def run(x, residual, weight, eps):
    x, residual = x.clone(), residual.clone()
    ops.fused_add_rms_norm(x, residual, weight, eps)
    return x, residual
""",
    "silu_and_mul": """
def run(x):
    out = x.new_empty(x.shape[0], x.shape[1] // 2)
    torch.ops._C.silu_and_mul(out, x)
    return out
""",
    "fp8_quant": """
def run(x):
    return ops.scaled_fp8_quant(x, use_per_token_if_dynamic=True)
""",
}
# vLLM's own op is wrong at these sizes, as tests/farm/test_rare.py shows, and is not run there.
_DECLINED = {
    "mla_decode": """
def supports(q_latent, q_rope, cache, *_):
    return q_latent.shape[1] <= 64 or cache.shape[1] < 64
"""
}


def vllm_op(region: str) -> str:
    op = RegionFolder(region).baseline or _IMPORTS + _SMALL_OPS[region]
    return op + _DECLINED.get(region, "")
