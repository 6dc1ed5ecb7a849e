"""Fails unless a confined process finds exactly its own GPU: python -m ... INDEX SCRATCH UUID

NVIDIA does not document how its libraries treat a device file that they may not open, so each
site tries it once.
"""

import sys
import uuid
from pathlib import Path

import pynvml
from cuda.bindings import driver

from farm.sandbox.spec import SandboxSpec
from farm.schema.config import Limits

if __name__ == "__main__":
    index, scratch, expected = sys.argv[1:]
    limits = Limits(memory_gib=1, gpu_memory_gib=1, processes=1, output_mib=1)
    SandboxSpec(Path(scratch), limits, gpu=index).enter([], ["namespaces"])
    driver.cuInit(0)
    found = uuid.UUID(bytes=driver.cuDeviceGetUuid(driver.cuDeviceGet(0)[1])[1].bytes)
    pynvml.nvmlInit()  # vLLM asks NVML about every GPU that it lists.
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    seen = [f"GPU-{found}", *map(pynvml.nvmlDeviceGetUUID, handles)]
    sys.exit(None if seen == [expected] * 2 else f"CUDA and NVML find {seen}, and not {expected}")
