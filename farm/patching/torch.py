"""Torch's names that the farm replaces. The fake device lists its own, each with its answer."""

from farm.patching import Target

LOAD_INLINE = Target("torch.utils.cpp_extension", "load_inline")
JIT_COMPILE = Target("torch.utils.cpp_extension", "_jit_compile")

GRAPH_CAPTURE_BEGIN = Target("torch.cuda", "CUDAGraph.capture_begin")
GRAPH_CAPTURE_END = Target("torch.cuda", "CUDAGraph.capture_end")
GRAPH_REPLAY = Target("torch.cuda", "CUDAGraph.replay")

INTERFACE_PROPERTIES = Target(
    "torch._dynamo.device_interface", "CudaInterface.get_device_properties"
)
INDUCTOR_LAUNCH = Target("torch._inductor.runtime.triton_heuristics", "CachingAutotuner.run")
