"""vLLM's names that L4's engines replace."""

from farm.patching import Target

INSPECT_IN_SUBPROCESS = Target("vllm.model_executor.models.registry", "_run_in_subprocess")
_DUMMY_LOADER = "vllm.model_executor.model_loader.dummy_loader"
DUMMY_WEIGHTS = Target(_DUMMY_LOADER, "initialize_dummy_weights")
DUMMY_WEIGHT = Target(_DUMMY_LOADER, "initialize_single_dummy_weight")

# For serving on a CPU with the CUDA wheel, which lacks the C++ ops.
CPU_ATTENTION_METADATA = Target("vllm._custom_ops", "cpu_attn_get_scheduler_metadata")
CPU_ATTENTION_ISA = Target("vllm.v1.attention.backends.cpu_attn", "_get_attn_isa")
CPU_GEMM = Target("vllm.model_executor.layers.utils", "dispatch_cpu_unquantized_gemm")
SLOT_MAPPING = Target("vllm.v1.worker.block_table", "BlockTable.compute_slot_mapping")
CPU_MEMORY_OP = Target("torch", "ops._C.init_cpu_memory_env", is_new=True)
# Activations look these up on a CPU, and never call them while custom ops are off.
CPU_IDLE_OPS = tuple(
    Target("torch", f"ops._C.{name}", is_new=True)
    for name in (
        "silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul", "gelu_new", "gelu_fast", "gelu_quick",
    )
)  # fmt: skip
