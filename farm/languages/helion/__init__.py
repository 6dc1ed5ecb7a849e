"""Helion. It generates Triton, whose hooks see its kernels."""

from farm.languages.base import Language

HELION = Language(
    name="helion",
    detect=lambda scan: "helion" in scan.packages,
    package="helion",
    hooks=("farm.languages.helion.hooks",),
    always_hooked=False,
    module="helion",
    cpu_mode="interpret",
    has_ptx=True,
    tf32_advice='its matrix product uses TF32. Pass dot_precision="ieee" to helion.kernel',
)
