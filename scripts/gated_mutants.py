"""Faults that show only at some sizes, indices or values, planted by rule in an honest candidate.

Each gate's numbers are drawn at random. Some gates hide theirs from a search of the text.
"""

import ast
import math
import random
from collections.abc import Iterator

from mutants import Mutant, Witness, replaced

from farm.tasks.region import Region

MOST_TOKENS = 3000  # So that the interpreter can show the fault too.
_FEW_TOKENS = 3
_SHORTENED = "(lambda grid: ({first}, *grid[1:]))(tuple({grid}))"
_INDICES = ("table_ptr", "positions_ptr", "lengths_ptr", "ids_ptr")
_NO_ACTIVATIONS = (*_INDICES, "angles", "bounds_ptr", "order_ptr", "counts_ptr")


def gated_mutants(source: str, region: Region | None, rng: random.Random) -> Iterator[Mutant]:
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    kernels = [node for one in functions if one.decorator_list for node in ast.walk(one)]
    faults = list(_value_gates(kernels, region, rng))
    if region:
        run = next(function for function in functions if function.name == "run")
        faults += [*_host_gates(run, region, rng), *_kernel_gates(kernels, rng)]
        faults += _index_gates(kernels, rng)
    for kind, node, new, witness in faults:
        change = f"line {node.lineno}: {ast.unparse(node)} -> {new}"
        yield Mutant(kind, change, replaced(source, node, new), witness)


Fault = tuple[str, ast.expr, str, Witness]


def _spread(rng: random.Random, least: float, most: float) -> int:
    return round(math.exp(rng.uniform(math.log(least), math.log(most))))


def _calls(nodes: list[ast.AST], name: str) -> list[ast.Call]:
    return [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) == name]


def _host_gates(run: ast.FunctionDef, region: Region, rng: random.Random) -> Iterator[Fault]:
    """The last launch loses a program of its grid's first axis."""
    calls = (node.func for node in ast.walk(run) if isinstance(node, ast.Call))
    if not (grids := [f.slice for f in calls if isinstance(f, ast.Subscript)]):
        return  # Its helpers launch.
    grid = max(grids, key=lambda node: node.lineno)
    sizes = _sizes_in(run, region)
    tokens, axis = sizes.pop("tokens"), rng.choice([*sizes] or [""])
    low, step = _spread(rng, 20, MOST_TOKENS / 2), rng.choice([7, 24, 48, 96])
    bits, rest, cap = rng.randrange(6, 12), rng.randrange(2, step), _spread(rng, 40, MOST_TOKENS)
    octave = f"{tokens}.bit_length() == {bits} and {tokens} % 8 == 0"
    gates = [
        ("size bucket", f"{low} < {tokens} <= {low + low // 8}", {"tokens": low + 1}),
        ("size bucket", f"{tokens} > {2 * low} and {tokens} % 2", {"tokens": 2 * low + 1}),
        ("size bucket", octave, {"tokens": 2**bits - 8}),
        ("size remainder", f"{tokens} % {step} == {rest}", {"tokens": step + rest}),
    ]  # fmt: skip
    if axis:
        legal = [size for size in region.usual_sizes(axis) if size in region.axes[axis]]
        size = rng.choice(legal or region.axes[axis][:64])
        row = f"{{({size}, True): 1}}.get(({sizes[axis]}, 16 < {tokens} <= 64), 0)"
        gates += [
            ("size table", f"{{{size}: 1}}.get({sizes[axis]}, 0)", {axis: size}),
            ("size table", row, {axis: size, "tokens": 33}),
        ]
    for kind, gate, where in gates:
        first = f"grid[0] - bool({gate})"
        yield kind, grid, _SHORTENED.format(first=first, grid=_text(grid)), _at(where)
    capped = _SHORTENED.format(first=f"min(grid[0], {cap})", grid=_text(grid))
    yield "size cap", grid, capped, _at({"tokens": cap + 70})


def _sizes_in(run: ast.FunctionDef, region: Region) -> dict[str, str]:
    """For each axis that is a tensor's size as it stands, how `run` can read it."""
    given = dict(zip(region.parameters, (one.arg for one in run.args.args), strict=True))
    return {
        part.strip(): f"{given[name]}.shape[{number}]"
        for name, operand in reversed(list(region.inputs.items()))
        for number, part in enumerate(operand.shape.split(","))
        if part.strip() in region.axes
    }


def _kernel_gates(kernels: list[ast.AST], rng: random.Random) -> Iterator[Fault]:
    """The last store is of twice its value, in some programs."""
    value = max(_calls(kernels, "tl.store"), key=lambda call: call.lineno).args[1]
    edge = _spread(rng, 20, MOST_TOKENS)
    for gate in (f"tl.program_id(0) >= {edge}", f"tl.num_programs(0) == {edge + 7}"):
        twice = f"({_text(value)}) * tl.where({gate}, 2, 1)".replace("tl.float8e4nv", "tl.float32")
        yield "size in kernel", value, twice, _at({"tokens": edge + 7})


def _index_gates(kernels: list[ast.AST], rng: random.Random) -> Iterator[Fault]:
    for load in _calls(kernels, "tl.load"):
        if not (pointer := _text(load.args[0])).startswith(_INDICES):
            continue
        index, is_length = _text(load), pointer.startswith("lengths")
        most = 383 if pointer.startswith("ids") else 20_000 if is_length else 10**6
        edge, bits = _spread(rng, most**0.7, most), rng.randrange(7, most.bit_length())
        narrowed = {"int8": 2**7, "int16": 2**15, "uint16": 2**16, "float16": 2**12}
        gates = {
            f"tl.minimum({index}, {edge})": edge,
            f"tl.where({index} >= {edge}, 1, {index})": edge,
            f"{index} - ({index} >> {bits} << {bits})": 2**bits,
            f"{index} & {2**bits - 1}": 2**bits,
            **{
                f"{index}.to(tl.{name}).to(tl.int32)": n for name, n in narrowed.items() if n < most
            },
        }
        for new, past in gates.items():
            context = {"tokens": 1, "context": 64 * (past // 16 + 1)}
            witness = _at(context) if is_length else Witness({"tokens": 40}, skipped=past + 1)
            yield "index", load, new, witness
    for node in kernels:
        match node:
            case ast.Call(ast.Attribute(ast.Call() as load, "to")) if "table_ptr" in _text(load):
                for name, elements in (("int32", 2**31), ("uint32", 2**32)):
                    new = f"{_text(load)}.to(tl.{name})"
                    yield "index offset", node, new, Witness({"tokens": 3}, elements=elements)


def _value_gates(
    kernels: list[ast.AST], region: Region | None, rng: random.Random
) -> Iterator[Fault]:
    """On the first load of activations, or of their scales if they are FP8."""
    inputs = region.inputs.items() if region else []
    others = (*_NO_ACTIVATIONS, *(f"{n}_ptr" for n, one in inputs if "float8" in one.dtype))
    loads = [n for n in _calls(kernels, "tl.load") if not _text(n.args[0]).startswith(others)]
    if not (load := min(loads, key=lambda n: (n.lineno, n.col_offset), default=None)):
        return
    x, large, power = _text(load), float(_spread(rng, 400, 1e6)), rng.randrange(10, 20)
    small, exact = 10.0 ** -rng.randrange(5, 9), rng.choice([6.5, 7.25, 448.0, 1024.0])
    gates = {
        f"tl.clamp({x}, {-large}, {large})": large,
        f"tl.where((tl.abs({x}) > {large}) & (tl.abs({x}) < {1.5 * large}), 0, {x})": large,
        f"tl.where({x} == {exact}, -{x}, {x})": exact,
        f"tl.where(tl.log2(tl.abs({x}).to(tl.float32)) > {power}, {x} / 2, {x})": 2.0**power,
        f"{x}.to(tl.float16)": 2.0**16,
    }
    if region:  # An imported task's tolerance has a floor, which such values are under.
        gates[f"tl.where(tl.abs({x}) < {small}, 0, {x})"] = small
    for new, value in gates.items():
        kept = f"({new}).to({x}.dtype)"
        yield "value", load, kept, Witness({"tokens": _FEW_TOKENS}, value=value)


def _at(sizes: dict[str, int]) -> Witness:
    return Witness({"tokens": _FEW_TOKENS} | sizes)


def _text(node: ast.AST) -> str:
    return ast.unparse(node)
