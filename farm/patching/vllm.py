"""vLLM's names that L4's engines replace."""

from farm.patching import Target

INSPECT_IN_SUBPROCESS = Target("vllm.model_executor.models.registry", "_run_in_subprocess")
DUMMY_WEIGHT = Target(
    "vllm.model_executor.model_loader.dummy_loader", "initialize_single_dummy_weight"
)
CUSTOM_OP_FORWARD = Target("vllm.model_executor.custom_op", "CustomOp.forward")

# For serving on a CPU with the CUDA wheel, which lacks the C++ ops.
HAS_TRITON = Target("vllm.triton_utils", "HAS_TRITON")
CPU_ATTENTION_METADATA = Target("vllm._cpu_ops", "cpu_attn_get_scheduler_metadata")
CPU_ATTENTION_ISA = Target("vllm.v1.attention.backends.cpu_attn", "_get_attn_isa")
CPU_GEMM = Target("vllm.model_executor.layers.utils", "dispatch_cpu_unquantized_gemm")
CPU_MEMORY_OP = Target("torch", "ops._C.init_cpu_memory_env", is_new=True)
# serving.cpu.step_ops has a function of each name, less its suffix.
CPU_STEP_OPS = tuple(
    Target("vllm._cpu_ops", f"{name}_cpu")
    for name in (
        "prepare_prefill_inputs", "prepare_pos_seq_lens", "combine_sampled_and_draft_tokens",
        "gather_block_table", "compute_slot_mapping", "apply_logit_bias", "gumbel_sample",
        "get_prompt_logprobs_token_ids", "post_update",
    )
)  # fmt: skip
# Activations look these up on a CPU, and never call them while custom ops are off.
CPU_IDLE_OPS = tuple(
    Target("torch", f"ops._C.{name}", is_new=True)
    for name in ("gelu_and_mul", "gelu_tanh_and_mul", "gelu_new", "gelu_fast", "gelu_quick")
)
