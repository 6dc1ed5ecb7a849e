"""The names in Helion, and in torch's fake tensors, that farm.languages.helion replaces."""

from farm.patching import Target

CALL = Target("helion.runtime.kernel", "Kernel.__call__")
BIND = Target("helion.runtime.kernel", "Kernel.bind")
TRACE = Target("helion._compiler.kernel_compiler", "KernelCompiler.compile")
GENERATE = Target("helion.runtime.kernel", "BoundKernel.compile_config")
TO_FAKE = Target("helion._compiler.compile_environment", "CompileEnvironment._to_fake_tensor")

OPEN_GPU = Target("torch._subclasses.fake_tensor", "init_gpu_context")
AVOIDS_GPU = Target("torch._subclasses.fake_tensor", "FakeTensorMode.avoid_device_init")
