"""Plain PyTorch: what a candidate is until it shows a kernel of its own."""

from farm.languages.base import Language

TORCH = Language(
    name="torch", detect=lambda scan: True, package="torch", has_kernels=False, cpu_mode="cpu"
)
