"""What ptxas says of each kernel, and what the complaints of NVIDIA's compilers mean."""

import re

from farm.schema.errors import ErrorClass, Halt, rejection
from farm.schema.results import MAX_NAME, Kernel

_ENTRY = re.compile(r"Compiling entry function '(.*?)' for '(\w+)'")
_USAGE = {
    "registers": r"Used (\d+) registers",
    "spill_bytes": r"(\d+) bytes spill stores",
}
# A complaint, with the line of source that may follow it. collect2 says only that a link failed.
_COMPLAINT = re.compile(
    r"^(?!collect2).*\b(?:error|fatal)\b.*:.*$(?:\n {2,}\S.*$)?", re.MULTILINE | re.I
)
_CLASSES: dict[ErrorClass, str] = {
    "shared_memory": r"too much shared data",
    "register": r"Register allocation failed|Insufficient registers",
    "arch_compat": r"not supported on \.target|requires \.target|Unsupported gpu architecture",
    "abi": r"parameter space overflowed|too much parameter space",
}


def usage(report: str) -> dict[str, int]:
    found = {name: re.search(pattern, report) for name, pattern in _USAGE.items()}
    return {name: int(match[1]) for name, match in found.items() if match}


def kernels_in(report: str, arch: str) -> list[Kernel]:
    """By their symbols, which are also CUPTI's names for them."""
    parts = _ENTRY.split(report)[1:]
    entries = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    target_last = sorted(entries, key=lambda entry: entry[1].startswith(arch))
    return list({name: _kernel(name, text) for name, _, text in target_last}.values())


def _kernel(name: str, report: str) -> Kernel:
    static = re.search(r"(\d+) bytes smem", report)
    kernel = Kernel(name=name[:MAX_NAME], shared_bytes=int(static[1]) if static else 0)
    return kernel.model_copy(update=usage(report))


def class_of(complaints: str) -> ErrorClass:
    fitting = (name for name, words in _CLASSES.items() if re.search(words, complaints))
    return next(fitting, "compile")


def rejection_for(output: str) -> Halt:
    complaints = "\n".join(_COMPLAINT.findall(output)[:8]) or output
    return rejection(class_of(complaints), re.sub(r"(?<!\S)/\S*/", "", complaints), "L1")
