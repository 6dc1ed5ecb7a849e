"""Has FlashInfer load what the kernel cache holds."""

import os
from importlib.util import find_spec

from farm.patching.flashinfer import BUILD_FOLDER, PREBUILT_FOLDER
from serving.kernel_cache import IS_LENT


def use() -> None:
    """As prebuilt modules. Its ninja would build each again, as their paths have changed."""
    if os.environ.get(IS_LENT) and find_spec("flashinfer"):
        PREBUILT_FOLDER.replace(BUILD_FOLDER.get())
