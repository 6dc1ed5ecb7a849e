"""One thread of a kernel as scalar Triton IR, so that one prover reads both languages.

Branches become predicates on loads and stores, and selects where they join. A loop with one exit
becomes `scf.while`, and the first iterations of one that halves a stride are written out before it.
The text ignores MLIR's rules of scope, as the prover's reader does.
"""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import networkx as nx

from farm.ptx.floats import unpacked
from farm.ptx.flow import Flow
from farm.ptx.instructions import Instructions, Registers
from farm.ptx.scalar_ir import TRUE, ScalarIr, Unsupported, Value
from farm.ptx.syntax import SHARED_STEP, Instruction, names_in

_END = -1
_JUMPS = ("bra", "ret", "exit")
_PEELED = 12  # Iterations, which are enough to halve a block's 1024 threads down to none.


class _Edge(NamedTuple):
    source: int
    target: int
    condition: Value  # Given that its source runs.
    registers: Registers


def lifted(flow: Flow, arguments: tuple[Any, ...], shared_bytes: int) -> str:
    """With its arguments and its dynamic shared memory as constants. Raises `Unsupported`."""
    ir, module = ScalarIr(), flow.module
    code, floats = unpacked(flow.code)
    for name, address in module.shared.items():
        size = module.static_bytes.get(name, shared_bytes)
        ir.write(f"memref.global {{number = {address // SHARED_STEP}, bytes = {size}}}")
    named = dict(zip(flow.kernel.parameters, arguments, strict=True))
    _Lifter(code, ir, Instructions(named, floats, module.shared, ir)).emit()
    return ir.text()


def _is_geometric(code: list[Instruction], carried: list[str]) -> bool:
    """Whether a loop halves or doubles an integer that it carries."""
    uses = nx.DiGraph(
        (source, name)
        for one in code
        for operand in one.sources
        for source in names_in(operand)
        for name in one.written
    )
    cycles = [names for names in nx.strongly_connected_components(uses) if names & set(carried)]
    return any(
        names >= {one.written[0], one.sources[0]}
        for one in code
        if one.name in ("shl", "shr", "div") and "f" not in one.parts[-1]
        for names in cycles
    )


def _chain(parents: dict[int, int], node: int) -> list[int]:
    """The node and those above it, in a tree of dominators."""
    return [node, *_chain(parents, parents[node])] if parents.get(node, node) != node else [node]


class _Lifter:
    """Its graph has a node for each basic block, named for its first instruction."""

    def __init__(self, code: list[Instruction], ir: ScalarIr, instructions: Instructions) -> None:
        self._code, self._ir, self._instructions = code, ir, instructions
        jumps = [pc for pc, one in enumerate(self._code) if one.name in _JUMPS]
        starts = {self._code[pc].target or 0 for pc in jumps} | {pc + 1 for pc in jumps}
        self._ends = dict(pairwise(sorted({0, len(self._code), *starts})))
        graph = nx.DiGraph([(block, to) for block in self._ends for to in self._successors(block)])
        self._graph = graph.subgraph({0} | nx.descendants(graph, 0))
        self._dominators = nx.immediate_dominators(self._graph, 0)
        self._loops: dict[int, set[int]] = {}  # By header, less those that are being emitted.
        for latch, header in self._graph.edges:
            if header in _chain(self._dominators, latch):
                forward = nx.restricted_view(self._graph, [], self._graph.in_edges(header))
                self._loops.setdefault(header, {latch}).update(
                    nx.ancestors(forward, latch), [latch]
                )
        self._live = self._live_registers()

    def emit(self) -> None:
        unset = {name: self._instructions.unset(name) for name in sorted(self._live[0])}
        self._region(0, set(self._graph) - {_END}, TRUE, unset)

    def _live_registers(self) -> dict[int, set[str]]:
        """Those that may be read from the start of each block, before they are written."""
        registers = {name for one in self._code for name in one.written}
        live: dict[int, set[str]] = {block: set() for block in self._graph}
        pending = set(self._graph) - {_END}
        while pending:
            pending.remove(block := max(pending))
            names = set[str]().union(*(live[to] for to in self._graph[block]))
            for one in reversed(self._code[block : self._ends[block]]):
                names.difference_update(one.written)
                names |= registers.intersection(names_in(" ".join([one.guard or "", *one.sources])))
            if names != live[block]:
                live[block] = names
                pending.update(self._graph.predecessors(block))
        return live

    def _successors(self, block: int) -> list[int]:
        """Where its jump goes, and then where it falls through to."""
        last, found = self._code[self._ends[block] - 1], [self._ends[block]]
        if last.name in _JUMPS:
            found = [_END if last.target is None else last.target, *found * bool(last.guard)]
        return [pc if pc in self._ends else _END for pc in found]

    def _exit_of(self, header: int) -> tuple[int, int]:
        exits = list(nx.edge_boundary(self._graph, self._loops[header]))
        if len(exits) != 1:
            raise Unsupported(self._code[header].line, "a loop has more than one exit, or none")
        return exits[0]

    def _region(
        self, entry: int, blocks: set[int], runs: Value, registers: Registers
    ) -> list[_Edge]:
        """Emits these blocks, each loop among them as one. Gives the edges that leave them."""

        def targets(block: int) -> list[int]:
            found = [self._exit_of(block)[1]] if block in self._loops else self._successors(block)
            return [to if to in blocks - {entry} else _END for to in found]

        inner = {
            b for header in self._loops.keys() & blocks for b in self._loops[header] - {header}
        }
        graph = nx.DiGraph([(block, to) for block in blocks - inner for to in targets(block)])
        if not nx.is_directed_acyclic_graph(graph):
            raise Unsupported(self._code[entry].line, "a loop has more than one entry")
        dominators = nx.immediate_dominators(graph, entry)
        followers = nx.immediate_dominators(graph.reverse(copy=False), _END)
        edges: dict[int, list[_Edge]] = defaultdict(list)
        # Whether a block runs: given that its dominator does, and at all.
        relative, absolute = {entry: TRUE}, {entry: runs}
        for block in list(nx.topological_sort(graph))[:-1]:
            if block != entry:
                above, ways = dominators[block], []
                for edge in edges[block]:
                    chain = _chain(dominators, edge.source)
                    between = (relative[other] for other in chain[: chain.index(above)])
                    ways.append((self._ir.all_of(*between, edge.condition), edge.registers))
                is_certain = block in _chain(followers, above)
                relative[block] = TRUE if is_certain else self._ir.any_of(*(c for c, _ in ways))
                absolute[block] = self._ir.all_of(absolute[above], relative[block])
                registers = self._merged(block, ways)
            inside = targets(block)
            emit = self._loop if block in self._loops else self._block
            for to, edge in zip(inside, emit(block, absolute[block], dict(registers)), strict=True):
                edges[to].append(edge)
        return edges[_END]

    def _merged(self, block: int, ways: list[tuple[Value, Registers]]) -> Registers:
        merged = {}
        for name in sorted(self._live[block]):
            conditions: dict[Value, list[Value]] = defaultdict(list)
            for condition, registers in ways:
                conditions[registers[name]].append(condition)
            merged[name], *rarer = sorted(conditions, key=lambda value: -len(conditions[value]))
            for value in rarer:
                taken = self._ir.any_of(*conditions[value])
                merged[name] = self._ir.select(taken, value, merged[name])
        return merged

    def _block(self, block: int, runs: Value, registers: Registers) -> list[_Edge]:
        for instruction in self._code[block : self._ends[block]]:
            if instruction.name not in _JUMPS:
                self._instructions.emit(instruction, runs, registers)
        conditions = [TRUE]
        if len(successors := self._successors(block)) > 1:
            jumps = self._instructions.guard_of(instruction, registers)
            conditions = [jumps, self._ir.negation(jumps)]
        return [_Edge(block, *way, registers) for way in zip(successors, conditions, strict=True)]

    def _loop(self, header: int, runs: Value, registers: Registers) -> list[_Edge]:
        """Its first part runs as far as the exit, and its second from there back to the header."""
        last, after = self._exit_of(header)
        blocks = self._loops.pop(header)
        second = {block for block in blocks if last in _chain(self._dominators, block)[1:]}
        code = [one for block in sorted(blocks) for one in self._code[block : self._ends[block]]]

        def first_part(runs: Value, registers: Registers) -> _Edge:
            ways = self._region(header, blocks - second, runs, registers)
            if [way.source for way in ways] != [last] * 2:
                raise Unsupported(self._code[header].line, "a loop may skip its own test")
            return next(way for way in ways if way.target != after)

        def second_part(runs: Value, way: _Edge) -> Registers:
            back = self._region(way.target, second, runs, way.registers) if second else [way]
            if len(back) > 1:
                raise Unsupported(self._code[header].line, "a loop goes back in several ways")
            return back[0].registers

        written = dict.fromkeys(name for one in code for name in one.written)
        carried, peeled = [name for name in written if name in self._live[header]], []
        for _ in range(_PEELED * _is_geometric(code, carried)):
            peeled.append(onward := first_part(runs, registers))
            runs = self._ir.all_of(runs, onward.condition)
            registers = second_part(runs, onward)
        with self._ir.loop(runs, [registers[name] for name in carried]) as loop:
            registers = registers | dict(zip(carried, loop.parameters, strict=True))
            onward = first_part(TRUE, registers)
            kept = [name for name in written if name in self._live[after]]
            results = loop.test(onward.condition, [onward.registers[name] for name in kept])
            back = second_part(TRUE, onward)
            loop.repeat([back[name] for name in carried])
        registers |= dict(zip(kept, results, strict=True))
        for way in reversed(peeled):
            for name in kept:
                registers[name] = self._ir.select(
                    way.condition, registers[name], way.registers[name]
                )
        self._loops[header] = blocks
        return [_Edge(header, after, TRUE, registers)]
