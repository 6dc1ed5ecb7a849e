"""A .cu file as a candidate: its text as it is, and the Python and C++ that call its `run`."""

import re
from pathlib import Path

from farm.schema.errors import Failure
from farm.sources.source import FOLDER, Source, neighbours, parse

HEADER = "kernel_farm.h"
_GLUE = "_binding"
_OPENING = re.compile(rf'^[ \t]*#[ \t]*include[ \t]*[<"]{re.escape(HEADER)}', re.MULTILINE)
_NEIGHBOUR = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"(\w[\w.-]*)"', re.MULTILINE)
_ENTRY_POINT = re.compile(r"\bvoid\s+run\s*\(\s*(const\s+FarmCall|FarmCall\s+const)\s*\*")
_MAIN = f"""import shlex
from pathlib import Path

import torch
from torch.utils import cpp_extension

here = Path(__file__).parent
# Torch forbids these, and nvcc does not.
narrow = ["HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS"]
include = shlex.quote(f"-I{{here}}/{_GLUE}")
extension = cpp_extension.load(
    "c_entry",
    [str(here / "{_GLUE}/binding.cpp"), str(here / "{FOLDER}/kernel.cu")],
    extra_cflags=["-O2", include],
    extra_cuda_cflags=["-O3", include, *(f"-U__CUDA_NO_{{name}}__" for name in narrow)],
)


def run(*arguments):
    tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
    numbers = [value for value in arguments if not isinstance(value, torch.Tensor)]
    outputs = extension.call(tensors, numbers)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class ModelNew(torch.nn.Module):
    def __init__(self, *_):
        super().__init__()

    def forward(self, *arguments):
        return run(*arguments)
"""


def is_cuda_file(text: str, path: Path | None) -> bool:
    """Python would read `#include` as a comment, and so may hold one."""
    return bool(path and path.suffix == ".cu") or bool(_OPENING.search(text) and not parse(text))


def as_candidate(text: str, path: Path | None) -> Source:
    """The headers beside it that it includes travel with it."""
    files = {"kernel.cu": text}
    if path:
        files |= neighbours(
            path, text, _NEIGHBOUR.findall, "headers", unless=lambda name: name in (HEADER, *files)
        )
    glue = {name: Path(__file__).with_name(name).read_text() for name in (HEADER, "binding.cpp")}
    folders = {FOLDER: dict(sorted(files.items())), _GLUE: glue}
    paths = {f"{folder}/{name}": t for folder, held in folders.items() for name, t in held.items()}
    return Source(text=_MAIN, files=paths)


def fault_in(source: Source) -> Failure | None:
    """The linker would find it too, but only after a build with torch's own headers."""
    if source.text != _MAIN or any(map(_ENTRY_POINT.search, source.authored.values())):
        return None
    wanted = f'include "{HEADER}", and define `void run(const FarmCall* call)`'
    return Failure("rejected", f"no entry point: a .cu file must {wanted}", "type")
