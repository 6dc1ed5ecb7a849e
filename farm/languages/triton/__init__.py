"""Triton."""

from farm.languages.base import Language

TRITON = Language(
    name="triton",
    detect=lambda scan: "triton" in scan.packages,
    package="triton",
    hooks=("farm.languages.triton.hooks",),
    cpu_mode="interpret",
    has_ptx=True,
    least_proof_s=0,
    tf32_advice='tl.dot uses TF32 here. Pass input_precision="ieee"',
)
