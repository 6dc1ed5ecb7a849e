"""The built-in regions. Each is a folder here, as `farm.tasks.region_folder` describes."""

REGIONS = [
    "rms_norm",
    "fused_add_rms_norm",
    "silu_and_mul",
    "fp8_quant",
    "rotary_embedding",
    "fp8_gemm",
    "fp8_gemm_block",
    "moe_dispatch_384expert",
    "fused_moe",
    "fused_moe_fp8_block",
    "paged_decode_attention",
    "mla_decode",
    "gated_mlp",
    "decoder_layer",
    "paged_prefill_attention",
    "w4a16_gemm",
    "nvfp4_gemm",
    "top_k_top_p_sampling",
]
