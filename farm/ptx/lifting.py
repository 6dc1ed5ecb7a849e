"""One thread of a kernel as scalar Triton IR, so that one prover reads both languages.

Branches become predicates on loads and stores, and selects where they join. A loop with one exit
becomes `scf.while`. The text ignores MLIR's rules of scope, as the prover's reader does.
"""

from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import networkx as nx

from farm.ptx.flow import Flow
from farm.ptx.instructions import Instructions, Registers
from farm.ptx.scalar_ir import TRUE, ScalarIr, Unsupported, Value
from farm.ptx.syntax import Function

_END = -1
_JUMPS = ("bra", "ret", "exit")


class _Edge(NamedTuple):
    source: int
    target: int
    condition: Value  # Given that its source runs.
    registers: Registers


def lifted(flow: Flow, arguments: tuple[Any, ...]) -> str:
    """With its arguments as constants. Raises `Unsupported`."""
    ir = ScalarIr()
    _Lifter(flow.kernel, ir, Instructions(flow.kernel, arguments, ir)).emit()
    return ir.text()


def _chain(parents: dict[int, int], node: int) -> list[int]:
    """The node and those above it, in a tree of dominators."""
    return [node, *_chain(parents, parents[node])] if parents.get(node, node) != node else [node]


class _Lifter:
    """Its graph has a node for each basic block, named for its first instruction."""

    def __init__(self, kernel: Function, ir: ScalarIr, instructions: Instructions) -> None:
        self._code, self._ir, self._instructions = kernel.code, ir, instructions
        jumps = [pc for pc, one in enumerate(self._code) if one.name in _JUMPS]
        starts = {self._code[pc].target or 0 for pc in jumps} | {pc + 1 for pc in jumps}
        self._ends = dict(pairwise(sorted({0, len(self._code), *starts})))
        graph = nx.DiGraph([(block, to) for block in self._ends for to in self._successors(block)])
        self._graph = graph.subgraph({0} | nx.descendants(graph, 0))
        self._dominators = nx.immediate_dominators(self._graph, 0)
        self._loops: dict[int, set[int]] = {}  # Those that are still to be emitted, by header.
        for latch, header in self._graph.edges:
            if header in _chain(self._dominators, latch):
                forward = nx.restricted_view(self._graph, [], self._graph.in_edges(header))
                self._loops.setdefault(header, {latch}).update(
                    nx.ancestors(forward, latch), [latch]
                )

    def emit(self) -> None:
        self._region(0, set(self._graph) - {_END}, {})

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

    def _region(self, entry: int, blocks: set[int], registers: Registers) -> list[_Edge]:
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
        # Whether a block runs: given that its dominator does, and given that the entry does.
        relative, absolute = {entry: TRUE}, {entry: TRUE}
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
                registers = self._merged(ways)
            inside = targets(block)
            emit = self._loop if block in self._loops else self._block
            for to, edge in zip(inside, emit(block, absolute[block], dict(registers)), strict=True):
                edges[to].append(edge)
        return edges[_END]

    def _merged(self, ways: list[tuple[Value, Registers]]) -> Registers:
        """A register that some way leaves unset is not read after it."""
        merged = {}
        for name in {name: None for _, registers in ways for name in registers}:
            conditions: dict[Value, list[Value]] = defaultdict(list)
            for condition, registers in ways:
                if name in registers:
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
        code = (one for block in sorted(blocks) for one in self._code[block : self._ends[block]])
        written = dict.fromkeys(name for one in code for name in one.written)
        carried = [name for name in written if name in registers]
        with self._ir.loop(runs, [registers[name] for name in carried]) as loop:
            registers = registers | dict(zip(carried, loop.parameters, strict=True))
            ways = self._region(header, blocks - second, registers)
            if [way.source for way in ways] != [last] * 2:
                raise Unsupported(self._code[header].line, "a loop may skip its own test")
            [onward] = (way for way in ways if way.target != after)
            kept = [name for name in written if name in onward.registers]
            results = loop.test(onward.condition, [onward.registers[name] for name in kept])
            back = self._region(onward.target, second, onward.registers) if second else [onward]
            if len(back) > 1:
                raise Unsupported(self._code[header].line, "a loop goes back in several ways")
            loop.repeat([back[0].registers[name] for name in carried])
        return [_Edge(header, after, TRUE, registers | dict(zip(kept, results, strict=True)))]
