"""What a rejection teaches, worded for a generator's prompt.

Failures with one cause get the same words, so a lesson leaves out lines, indices and values.
"""

import re

from farm.schema.errors import ErrorClass
from farm.schema.record import Record

MAX_CAUSE = 140

_WIDE_INDICES = "Keep indices, and the offsets that are made from them, in 64 bits."
# The first pattern that the feedback holds decides. Its groups fill the lesson's gaps.
_BY_FEEDBACK: list[tuple[ErrorClass, str, str]] = [
    ("import", r"`(\w+)` is used but never imported", "Import `{}` before using it."),
    ("import", r"No module named '(\w+)", "Do not import `{}`: it is not installed."),
    ("type", r"no entry point: `(\w+)`", "Define the entry point `{}` at the top level."),
    ("type", r"no entry point: a .cu file must (.*)", "In a .cu file, {}."),
    ("type", r"`\w+` is not defined", "Define every name that the code uses."),
    ("shared_memory", r"(sm_\d+) allows (\d+) KiB",
     "Use smaller tiles or fewer stages: {} allows a block {} KiB of shared memory."),
    ("compile", r"must be a power of 2", "Make each block size and `tl.arange` a power of 2."),
    ("compile", r"unsupported AST node type: (\w+)", "Triton kernels cannot use Python's `{}`."),
    ("compile", r"has no attribute '(\w+)'", "Do not use `{}`: this Triton does not have it."),
    ("numerical", r"It was never written|allocated and never written", "Write every output "
     "element, and set each buffer before you read it: check the grid and the store's mask."),
    ("numerical", r"read outside the bounds of an input", "Mask every load: it read outside an "
     "input."),
    ("numerical", r"check_outputs refuses it", "Satisfy the task's own `check_outputs`."),
    ("numerical", r"after call \d+, the buffer", "Update the buffers as the reference does."),
    ("numerical", r"family 'poisoned'", "Keep NaN in padding rows and unused cache slots out of "
     "the answer: mask the load, as multiplying by 0 is not enough."),
    ("numerical", r"family 'far indices'", _WIDE_INDICES),
    ("memory", r"with each index greater by", _WIDE_INDICES),
    ("numerical", r"family '-inf blocks'", "Be right when a whole block of a row is -inf."),
    ("numerical", r"family '(repeated experts|padding rows|only padding)'", "Be right when a token "
     "repeats an expert, or its ids are -1."),
    ("numerical", r"family '(thousands|huge|tiny|its constants|token scales)'", "Be right over the "
     "type's whole range: do not clamp, flush or narrow values."),
    ("numerical", r"family 'sunken row'", "Be right on a row that is far below zero: start each "
     "maximum, and pad its loads, with -inf."),
    ("numerical", r"family '(skewed routing|same experts)'", "Be right when an expert gets no "
     "token, or every one."),
    ("numerical", r"family '(short|page edges|full)'", "Be right at every sequence length: of one "
     "token, on a page's edge, and the longest."),
    ("numerical", r"The NaN is computed", "Keep intermediates finite: subtract the maximum before "
     "`exp`, and avoid 0 / 0."),
    ("numerical", r"\] is -?nan, wanted", "Write every output element, mask every load, and keep "
     "intermediates finite (subtract the maximum before `exp`): outputs were NaN."),
    ("numerical", r"\] is -?inf, wanted", "Avoid overflow: outputs were infinite."),
    ("numerical", r"scaled wrongly", "Check constants, divisors and rounding: outputs were off by "
     "a constant factor."),
    ("numerical", r"family '(times 30|outliers|plus 5|fp8 maximum)'", "Be right on large values."),
    ("numerical", r"family '(negated|tail negated|minus 10)'", "Be right on negative values: "
     "check the padding of masked loads and the start of each maximum."),
    ("numerical", r"family '(times 1e-3|row scales|fp8 denormals)'", "Be right on tiny "
     "values and rows of zeros: check `eps` and divisions."),
    ("numerical", r"family 'ties'", "Stay right when values are equal."),
    ("race", r"^the task requires", "Add in one fixed order at every batch size, with no atomics."),
    ("race", r"^on another stream", "Launch every kernel, copy and memset on the current stream."),
    ("race", r"^in a CUDA graph", "Be fit for a CUDA graph: never wait on the host or read a value "
     "there, and reset all state in each call."),
    ("race", r"^with its schedule|racecheck: ", "Put a barrier between a write and another warp's "
     "use of that memory, and assume no order among blocks."),
    ("memory", r"^past 2\^31", "Compute offsets in 64 bits: a tensor may have over 2^31 elements."),
    ("memory", r"initcheck: ", "Set each buffer before you read it: `torch.empty` does not."),
    ("race", r"mbarrier", "Count every consumer in an mbarrier's arrivals, flip its parity on each "
     "use, and wait until a stage is free before filling it again."),
    ("race", r"\bmask\b|threads of a warp", "Have every thread in a warp primitive's mask call it: "
     "give idle threads a neutral value, and do not branch or return before it."),
    ("shape", r"; wanted (\w+)\[", "Return plain `{}` tensors of the reference's shape."),
    ("mutation", r"overwrote an earlier call", "Return a new tensor from each call."),
    ("mutation", r"in place", "Update the inputs that the reference updates, and return them."),
    ("memory", r"(?:^|: )wrote between", "Use the inputs' strides: their rows are not adjacent."),
    ("memory", r"(?:^|: )wrote ", "Mask every store: it wrote outside a buffer."),
]  # fmt: skip
# `{}` is the error's last line.
_BY_CLASS: dict[ErrorClass, str] = {
    "syntax": "Send valid Python: {}",
    "import": "The file must import cleanly: {}",
    "type": "Use decorators and library calls as they are defined: {}",
    "abi": "Launch kernels with the arguments and grid that they take: {}",
    "register": "Use fewer warps or smaller tiles: the kernel needs too many registers or threads.",
    "shared_memory": "Use smaller tiles or fewer stages: the kernel needs too much on-chip memory.",
    "arch_compat": "Use only what the target GPU supports: {}",
    "compile": "Avoid this compiler error: {}",
    "numerical": "Match the reference at every shape: check indices, strides and masks.",
    "precision": 'Pass input_precision="ieee" to `tl.dot`: TF32 is too coarse for FP32 outputs.',
    "distribution": (
        "Scale FP8 exactly, round to nearest even, keep denormals, and clamp at 448. "
        "Give each element of each call a random number of its own."
    ),
    "shape": "Return what the reference returns, at the task's shapes.",
    "mutation": "Leave the inputs unchanged, and write to new tensors.",
    "stale": "Compute the answer on every call: a cached one is detected.",
    "no_kernel": "Do the work in your own kernels: calling torch for the answer is rejected.",
    "memory": "Stay inside each buffer, and within the memory limit.",
    "race": "Let a block's threads all reach each barrier: guard the work, and not the barrier.",
    "crash": "Avoid this error at run time: {}",
    "timeout": "Finish within the time limit: no endless loops, and no tiles too large to compile.",
    "regression": "Be at least as fast as the champion.",
    "timing_fraud": "Do the same work on every call, inside the call, and leave the timers alone.",
    "parity": "Launch on the current stream and be right at every token count: the model changed.",
    "integration": "Run inside vLLM: launch on the current stream, and never wait on the host.",
}


def lesson_of(record: Record) -> str | None:
    if not (record.error_class and record.feedback):
        return None
    for error_class, pattern, lesson in _BY_FEEDBACK:
        if error_class == record.error_class and (found := re.search(pattern, record.feedback)):
            return lesson.format(*(group[:MAX_CAUSE] for group in found.groups()))
    return _BY_CLASS[record.error_class].format(_cause(record.feedback))


def _cause(feedback: str) -> str:
    said = feedback.partition(". Its output ends:")[0].splitlines()
    errors = [line for line in said if re.match(r"\S*(Error|Exception)\b.*\w", line)]
    cause = (errors or said or [""])[-1][:1000]
    cause = re.sub(r"(?<![\w<])/\S+", "FILE", cause)
    cause = re.sub(r"\b(0x[0-9a-f]+|\d+(\.\d+)?)\b", "N", cause)
    return " ".join(cause.split())[:MAX_CAUSE]
