"""Triton's names that farm.languages.triton and the fake CUDA graphs replace."""

from farm.patching import Target

JIT_RUN = Target("triton.runtime.jit", "JITFunction.run")
JIT_COMPILE = Target("triton.runtime.jit", "JITFunction._do_compile")
JIT_CALL = Target("triton.runtime.jit", "JITFunction.__call__")
LOAD_KERNEL = Target("triton.compiler", "CompiledKernel._init_handles")
SCRATCH_ALLOCATOR = Target("triton.runtime._allocation", "_allocator")
DRIVER_IS_ACTIVE = Target("triton.backends.nvidia.driver", "CudaDriver.is_active")

MAKE_LLIR = Target("triton.backends.nvidia.compiler", "CUDABackend.make_llir")
COMPILER_PRINT = Target("triton.backends.nvidia.compiler", "print", is_new=True)

AUTOTUNER_RUN = Target("triton.runtime.autotuner", "Autotuner.run")
AUTOTUNER_BENCH = Target("triton.runtime.autotuner", "Autotuner._bench")
AUTOTUNER_DO_BENCH = Target("triton.runtime.autotuner", "Autotuner.do_bench")
AUTOTUNER_DISK_CACHE = Target("triton.runtime.autotuner", "Autotuner.check_disk_cache")
AUTOTUNER_PRUNE = Target("triton.runtime.autotuner", "Autotuner.prune_configs")

_INTERPRETER = "triton.runtime.interpreter"
INTERPRETER_BUILDER_CLASS = Target(_INTERPRETER, "interpreter_builder.__class__")
INTERPRETER_DTYPE = Target(_INTERPRETER, "_get_np_dtype")
INTERPRETER_SUM = Target(_INTERPRETER, "ReduceOps.sum")
INTERPRETER_MIN_MAX = Target(_INTERPRETER, "ReduceOps.min_max")
INTERPRETER_BLOCK_SCALE = Target(_INTERPRETER, "_e8m0_to_f32")
INTERPRETER_SCALED_OPERAND = Target(_INTERPRETER, "_mxfp_value_handle_to_float32")
INTERPRETER_PATCH_LANGUAGE = Target(_INTERPRETER, "_patch_lang")
INTERPRETER_REWRITER = Target(_INTERPRETER, "FunctionRewriter.ast_transformer")
INTERPRETER_TURNS = Target(_INTERPRETER, "_FarmTurns", is_new=True)
