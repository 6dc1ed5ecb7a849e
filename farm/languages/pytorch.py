"""Plain PyTorch: what a candidate is until it shows a kernel of its own."""

import re

from farm.languages.base import Language

# By name: ATen's, those that torch.compile generates, and the driver's copies.
TORCHS_KERNELS = re.compile(
    r"_ZN2at|triton_(poi|red|per|tem|for|spl|mix|unk)_|(triton_|memcpy|memset)$"
)
TORCH = Language(
    name="torch", detect=lambda scan: True, package="torch", has_kernels=False, cpu_mode="cpu"
)
