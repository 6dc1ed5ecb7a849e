"""CuTe DSL's names that farm.languages.cute replaces."""

from farm.patching import Target

CALL = Target("cutlass.base_dsl.dsl", "BaseDSL._func")
BUILD = Target("cutlass.base_dsl.dsl", "BaseDSL.compile_and_cache")
LOWER = Target("cutlass.base_dsl.compiler", "Compiler.compile")
WRAP_TENSOR = Target("cutlass.cute.runtime", "_Tensor.__init__")

_FFI = "cutlass.cutlass_dsl.tvm_ffi_provider"
_COMPILED = "cutlass.cutlass_dsl.cuda_jit_executor"
LOAD = Target(_COMPILED, "CudaDialectJitCompiledFunction.to")
LAUNCHES = (
    Target(_COMPILED, "CudaDialectJitCompiledFunction.run_compiled_program"),
    Target(_FFI, "TVMFFIJitCompiledFunction.__call__"),
    Target(_FFI, "TVMFFIJitCompiledFunctionWithKwargs.__call__"),
)

DEVICE_ATTRIBUTE = Target("cutlass.base_dsl.runtime.cuda", "get_device_attribute")
_HARDWARE = "cutlass.utils.hardware_info"
OPEN_DEVICE = Target(_HARDWARE, "HardwareInfo.__init__")
MOST_CLUSTERS = Target(_HARDWARE, "HardwareInfo.get_max_active_clusters")
MULTIPROCESSORS = Target(_HARDWARE, "HardwareInfo.get_device_multiprocessor_count")
L2_BYTES = Target(_HARDWARE, "HardwareInfo.get_l2_cache_size_in_bytes")
