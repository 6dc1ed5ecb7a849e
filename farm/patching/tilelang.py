"""TileLang's names that farm.languages.tilelang replaces."""

from farm.patching import Target

SAVE_KERNEL = Target("tilelang.cache.kernel_cache", "KernelCache._save_kernel_to_disk")
LOAD_BINARY = Target("tilelang.cache.cuda_binary_cache", "CUDABinaryCache.load")
AUTOTUNER_RUN = Target("tilelang.autotuner.tuner", "AutoTuner.run")
AUTOTUNER_TRIAL = Target("tilelang.autotuner.tuner", "AutoTuner._benchmark_target")
CALL_KERNEL = Target("tilelang", "JITKernel.__call__")
CREATE_ADAPTER = Target("tilelang", "JITKernel._compile_and_create_adapter")
HOST_CODEGEN = Target("tilelang.engine.lower", "host_codegen")
COMPILE_CUDA = Target("tilelang.contrib.nvcc", "compile_cuda")
LAUNCH = Target("tilelang", "tvm.runtime.Executable.__call__")
