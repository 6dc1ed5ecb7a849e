"""FlashInfer's names that an engine with a kernel cache uses."""

from farm.patching import Target

PREBUILT_FOLDER = Target("flashinfer.jit.env", "FLASHINFER_AOT_DIR")
BUILD_FOLDER = Target("flashinfer.jit.env", "FLASHINFER_JIT_DIR")
