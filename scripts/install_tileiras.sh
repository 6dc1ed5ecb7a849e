#!/bin/sh
# Installs cuTile's compiler into the active virtual environment.
#
# It works only with the libNVVM and ptxas of its own CUDA, and those come in packages that the farm
# pins at torch's CUDA. So it gets a folder of its own, and is kept from any other toolkit.
set -eu
home="${VIRTUAL_ENV:?activate the environment first}/tileiras"
uv pip install --quiet --no-config --no-deps --target "$home" \
    nvidia-cuda-tileiras==13.3.36 nvidia-cuda-nvcc==13.3.33 nvidia-nvvm==13.3.33
printf '#!/bin/sh\nexec env -u CUDA_HOME "%s" "$@"\n' "$home/nvidia/cu13/bin/tileiras" \
    > "$VIRTUAL_ENV/bin/tileiras"
chmod +x "$VIRTUAL_ENV/bin/tileiras"
