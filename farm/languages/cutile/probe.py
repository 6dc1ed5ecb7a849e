"""A program that fails unless cuTile can build a kernel for Hopper, the last GPU that it gained."""

import io
import sys

import cuda.tile as ct
from cuda.tile.compilation import CallingConvention, KernelSignature, export_kernel


@ct.kernel
def nothing() -> None:
    pass


if __name__ == "__main__":
    ct._cext.default_tile_context.config.cache_dir = None
    signature = KernelSignature([], CallingConvention.cutile_python_v1())
    cubin = io.BytesIO()
    export_kernel(nothing, [signature], cubin, gpu_code="sm_90", output_format="cubin")
    sys.exit(b".reqntid" not in cubin.getvalue())  # The farm reads a kernel's PTX from there.
