"""The text of a captured region's task and of its starter."""

import math
import re
import textwrap

from farm.schema.config import Device, ServingSetup
from farm.tasks.formats import LONG_CHAIN_TOLERANCE
from serving.capture.linking import DEFINITIONS, definitions_in, linked, part
from serving.capture.program import PRODUCTS, Cache, Captured, Program, Tensor

SETUP_FILE = "serving.yaml"
_DRAWS = ("serving.capture.likeness", part("steps"), "farm.tasks.inputs.draws", "farm.tasks.info")
_CHECKED_TOKENS = {"cuda": (3, 33, 129, 1027), "cpu": (2, 3, 7, 33)}
_CANCELLING = ("tanh", "erf", "gelu")  # Near -10, even float64 has nothing left of 1 + these.
_REQUESTS = "(tokens + queries - 1) // queries"
_PAGED_TERMS = """
The step's tokens belong to S requests, whose first tokens are starts[:-1]. The keys and values go
into the cache in place, at `slots`, and it is returned too. Each token then attends to its
request's slots up to its own. `table` lists each request's pages, and `lengths` counts this step's
tokens. Tokens from starts[-1] on pad the batch: their slot is -1, and attention gives them zeros.
A request may have no tokens. Slots that no request has reached may hold NaN. Use the cache's
strides, and 64-bit offsets into it.
"""
_HOOK = """import torch

from . import captured

install = captured.Hook(
    paths={paths},
    description={description!r},
    tensors=lambda self, *args, **kwargs: [{sources}],
    result=lambda outputs, self, *args, **kwargs: {result},
    tokens=lambda tensors: tensors[{number}].shape[{axis}],
    inputs=lambda tokens: [{inputs}],
    outputs=lambda tokens: [{outputs}],
    page={page},
).install
"""


def has_starter(program: Program) -> bool:
    return bool(program.calls(*definitions_in(part("starter")), *definitions_in(part("baseline"))))


def starter(name: str, program: Program, device: Device) -> str:
    code = linked(program.function("run"), part(device), part("starter"), *DEFINITIONS)
    return f'"""A starter for {name}. Whatever its own kernels do not do, torch does."""\n\n{code}'


def work(program: Program, setup: ServingSetup) -> list[str]:
    """A call's FLOPs, and the bytes that it must read and write, in terms of `tokens`."""
    own = [program.flops, program.read_bytes, program.written_bytes]
    if not program.cache:
        return own
    # A request's prompt takes one step, and each further token one more.
    lengths = range(setup.prompt_tokens, setup.prompt_tokens + setup.output_tokens)
    kv_heads, _, size = program.cache.page
    flops = program.cache.heads * size * (lengths[-1] + 1)
    slot = 2 * kv_heads * size
    each = flops, slot * sum(lengths) // lengths[-1], slot
    return [f"{rest} + tokens * {more}" for rest, more in zip(own, each, strict=True)]


def task(one: Captured, setup: ServingSetup) -> str:
    program = one.program
    inputs = {tensor.name: _operand(tensor) for tensor in program.inputs}
    outputs = [_operand(tensor) for tensor in program.outputs]
    draws = [_draw(tensor.layout, _summary(one, tensor)) for tensor in program.inputs]
    checked = {d: [(tokens,) for tokens in each] for d, each in _CHECKED_TOKENS.items()}
    keywords: dict[str, object] = {
        "axes": {"tokens": range(1, 2**31)},
        "timed": dict.fromkeys(checked, ()),
        "checked": checked,
    }
    arguments = f"def arguments(tokens):\n    return {_block('[]', draws)}\n"
    if cache := program.cache:
        inputs |= _step_operands(cache)
        outputs.append(inputs["cache"].replace(", in_place=True", ""))
        keywords = _step_keywords(cache, setup)
        arguments = _step_arguments(cache, one.summaries["cache"], draws)
    keywords["inputs"] = _block("{}", [f"{name!r}: {text}" for name, text in inputs.items()])
    keywords["outputs"] = _block("[]", outputs)
    if program.calls(*_CANCELLING):
        keywords["without_families"] = ["minus 10"]
    if program.calls(*PRODUCTS) + 2 * bool(cache) >= 3 and not program.has_fp8:
        keywords["tolerance"] = LONG_CHAIN_TOLERANCE
    requests = setup.primary_concurrency
    if max(one.calls) <= requests < min(setup.step_tokens or 0, requests * setup.prompt_tokens):
        keywords["decodes"] = True  # Steps had more tokens than requests, and it never did.
    texts = {"HOOK": _hook(one), "BASELINE": _baseline(program)}
    keywords |= {"place": "HOOK"} | ({"baseline": "BASELINE"} if texts["BASELINE"] else {})
    fields = [f"{name}={name}" for name in ("reference", "arguments", "work")]
    fields += [f"{name}={value}" for name, value in keywords.items()]
    code = [
        program.function("reference", exact_too=True),
        arguments,
        f"def work({', '.join(program.parameters)}):\n    {program.tokens_line}\n"
        f"    return {', '.join(work(program, setup))}\n",
        *(f"{name} = r'''\n{text}'''\n" for name, text in texts.items() if text),
        f'SERVING = "../{SETUP_FILE}"\nREGION = Region{_block("()", fields, "")}\n',
    ]
    body = linked("\n\n".join(code), *DEFINITIONS, *_DRAWS)
    return f'"""{_contract(one, setup)}"""\n\nfrom farm import Operand, Region\n{body}'


def _block(brackets: str, items: list[str], margin: str = "    ") -> str:
    lines = "".join(f"{margin}    {item},\n" for item in items)
    return f"{brackets[0]}\n{lines}{margin}{brackets[1]}"


def _contract(one: Captured, setup: ServingSetup) -> str:
    def line(tensor: Tensor) -> str:
        sizes, strides = ", ".join(tensor.shape), ", ".join(tensor.strides)
        return f"    {tensor.name}: {tensor.dtype}[{sizes}], with strides ({strides})\n"

    program, model = one.program, re.sub(r"[^\w.-]", "_", setup.name)
    return (
        f"run({', '.join(program.parameters)}): a {one.kind} of {model}, as `reference` defines it."
        f"\n\n{''.join(map(line, program.inputs))}{_PAGED_TERMS if program.cache else ''}"
    )


def _operand(tensor: Tensor) -> str:
    return (
        f"Operand({tensor.dtype!r}, {', '.join(tensor.shape)!r}{', kept=True' * tensor.is_weight})"
    )


def _summary(one: Captured, tensor: Tensor) -> dict[str, object]:
    return {"bounds": [0, tensor.rows - 1]} if tensor.rows else one.summaries[tensor.name]


def _draw(layout: str, summary: dict[str, object]) -> str:
    keywords = [f"{name}={values}" for name, values in summary.items()]
    return f"drawn_like{_block('()', [layout, *keywords], ' ' * 8)}"


def _step_operands(cache: Cache) -> dict[str, str]:
    pages = f"context // {cache.page[1]}"
    shape = ", ".join([f"1 + {_REQUESTS} * ({pages})", *map(str, cache.page)])
    return {
        "cache": f"Operand('bfloat16', {shape!r}, in_place=True)",
        "slots": "Operand('int64', 'tokens')",
        "table": f"Operand('int32', '{_REQUESTS}, {pages}')",
        "starts": f"Operand('int32', '{_REQUESTS} + 1')",
        "lengths": f"Operand('int32', '{_REQUESTS}')",
    }


def _step_keywords(cache: Cache, setup: ServingSetup) -> dict[str, object]:
    """`queries` is the tokens of each request. L3 times the load's mean, at the load's length."""
    page, length = cache.page[1], setup.prompt_tokens + setup.output_tokens - 1
    timed = round(length / setup.output_tokens), math.ceil(length / page) * page
    checked = [(3, 1, 32 * page), (7, 7, 2 * page), (15, 4, 5 * page), (33, 1, 3 * page)]
    larger = [(129, 1, 64 * page), (1027, 100, math.ceil(512 / page) * page)]
    return {
        "axes": {
            "tokens": range(1, 2**31),
            "queries": range(1, 2**31),
            "context": range(page, 2**31, page),
        },
        "constraint": "lambda tokens, queries, context: queries <= context",
        "timed": dict.fromkeys(_CHECKED_TOKENS, timed),
        "checked": {"cuda": checked + larger, "cpu": checked},
        "patterns": "[*STEPS, MIXED]",
    }


def _step_arguments(cache: Cache, summary: dict[str, object], draws: list[str]) -> str:
    shape = ", ".join([f"1 + requests * context // {cache.page[1]}", *map(str, cache.page)])
    drawn = _draw(f"torch.bfloat16, [{shape}], {list(cache.strides)}", summary)
    step = ["cache", "*paged_step(pattern, cache, tokens, requests, context)"]
    return (
        "def arguments(tokens, queries, context, pattern=OWN):\n"
        f"    requests = {_REQUESTS}\n"
        f"    cache = {drawn.replace(chr(10) + ' ' * 4, chr(10))}\n"
        f"    return {_block('[]', draws + step)}\n"
    )


def _hook(one: Captured) -> str:
    program = one.program
    number, axis = program.tokens_at
    return _HOOK.format(
        paths="\n        ".join(textwrap.wrap(repr(one.paths), 88, break_on_hyphens=False)),
        description=program.description,
        sources=", ".join(tensor.source for tensor in program.inputs),
        result=program.result,
        number=number,
        axis=axis,
        inputs=", ".join(f"({tensor.layout})" for tensor in program.inputs),
        outputs=", ".join(f"({tensor.layout})" for tensor in program.outputs),
        page=program.cache and program.cache.page[1],
    )


def _baseline(program: Program) -> str | None:
    """With no kernel of vLLM's own in it, the default is what vLLM runs: the compiled reference."""
    if not program.calls(*definitions_in(part("baseline"))):
        return None
    code = f"@torch.compile(dynamic=False)\n{program.function('run')}"
    return linked(code, part("baseline"), *DEFINITIONS)
