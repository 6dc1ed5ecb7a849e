"""What can be known of a kernel before it is launched: its meetings, and what leads to them."""

from collections import defaultdict
from functools import cached_property
from typing import Literal, NamedTuple

import networkx as nx

from farm.ptx.syntax import Function, Instruction, Module, names_in, parse

Meeting = Literal["masked", "matrix", "barrier", "mbarrier", "call"]
_MASKED = {"shfl", "vote", "match", "redux", "elect"}
_MATRIX = {"mma", "wmma", "wgmma", "ldmatrix", "stmatrix", "movmatrix"}
_JUMPS = {"bra", "brx", "ret", "exit", "trap"}


class Detour(NamedTuple):
    """All that lies between a branch and the instruction where its two sides join again."""

    end: int
    written: set[str]
    meetings: list[int]


class Flow:
    def __init__(self, kernel: Function, module: Module, meeting: set[str]) -> None:
        """`meeting` has the module's functions in which threads may meet."""
        self.kernel, self.module, self.code = kernel, module, kernel.code
        self.end = len(self.code)
        kinds = (_meeting(instruction, meeting) for instruction in self.code)
        self.meetings = {pc: kind for pc, kind in enumerate(kinds) if kind}
        self._detours: dict[int, Detour | None] = {}

    @cached_property
    def next_to_matter(self) -> list[int]:
        """From each instruction, the first that jumps, meets, or computes what those read."""
        needed, following = self._needed(), [self.end] * (self.end + 1)
        for pc, instruction in reversed(list(enumerate(self.code))):
            matters = pc in self.meetings or instruction.name in _JUMPS or aborts(instruction)
            here = matters or not needed.isdisjoint(instruction.written)
            following[pc] = pc if here else following[pc + 1]
        return following

    def detour(self, pc: int) -> Detour | None:
        """None if the branch's sides never end."""
        if pc not in self._detours and (end := self._post_dominators.get(pc)) is not None:
            inside = nx.descendants(nx.restricted_view(self._graph, [end], []), pc) - {self.end}
            written = {name for at in inside for name in self.code[at].written}
            self._detours[pc] = Detour(end, written, sorted(inside & self.meetings.keys()))
        return self._detours.get(pc)

    def after(self, barrier: int, ends: set[int]) -> set[int]:
        """What follows a barrier, short of these instructions and of going round a loop."""
        order, found, pending = self._order, set[int](), [barrier]
        while pending:
            for pc in self._graph.successors(last := pending.pop()):
                if order[pc] < order[last] and pc not in ends and pc not in found:
                    found.add(pc)
                    pending.append(pc)
        return found

    def before(self, pc: int) -> set[int]:
        return nx.ancestors(self._graph, pc)

    @cached_property
    def _order(self) -> dict[int, int]:
        """It falls along every edge but those that close a loop."""
        return {pc: number for number, pc in enumerate(nx.dfs_postorder_nodes(self._graph, 0))}

    @cached_property
    def _graph(self) -> nx.DiGraph:
        graph = nx.DiGraph()
        graph.add_node(self.end)
        for pc, instruction in enumerate(self.code):
            if instruction.name in ("bra", "ret", "exit"):
                graph.add_edge(pc, self.end if instruction.target is None else instruction.target)
            elif instruction.name == "brx":
                graph.add_edges_from((pc, anywhere) for anywhere in range(self.end + 1))
            if instruction.guard or not (instruction.name in _JUMPS or aborts(instruction)):
                graph.add_edge(pc, pc + 1)
        return graph

    @cached_property
    def _post_dominators(self) -> dict[int, int]:
        return nx.immediate_dominators(self._graph.reverse(copy=False), self.end)

    def _needed(self) -> set[str]:
        """With shuffles, also whatever decides if an undefined value is used."""
        steering, choosing = list[str](), list[str]()
        for pc, instruction in enumerate(self.code):
            steers = pc in self.meetings or instruction.name in _JUMPS
            (steering if steers else choosing).append(instruction.guard or "")
            if self.meetings.get(pc) in ("masked", "barrier", "mbarrier"):
                steering += instruction.sources[instruction.name == "shfl" :]
            elif instruction.name == "selp":
                choosing.append(instruction.operands[-1])
        shuffles = any(instruction.name == "shfl" for instruction in self.code)
        needed = self._sources_of(steering, through_loads=True)
        return needed | self._sources_of(choosing if shuffles else [], through_loads=False)

    def _sources_of(self, operands: list[str], *, through_loads: bool) -> set[str]:
        writers: dict[str, list[str]] = defaultdict(list)
        pending, found = list(operands), set[str]()
        for instruction in self.code:
            for name in instruction.written if through_loads or instruction.name != "ld" else []:
                writers[name] += [instruction.guard or "", *instruction.sources]
        while pending:
            for name in set(names_in(pending.pop())) - found:
                found.add(name)
                pending += writers[name]
        return found


def flows_in(ptx: str, sources: dict[str, str]) -> dict[str, Flow]:
    module = parse(ptx, sources)
    meeting = _functions_that_meet(module)
    return {name: Flow(kernel, module, meeting) for name, kernel in module.kernels.items()}


def aborts(instruction: Instruction) -> bool:
    return instruction.name == "trap" or "__assertfail" in instruction.operands


def _meeting(instruction: Instruction, functions: set[str]) -> Meeting | None:
    name, parts = instruction.name, instruction.parts
    if name in _MASKED or instruction.opcode == "bar.warp.sync":
        return "masked"
    if name in _MATRIX:
        return "matrix"
    if name in ("bar", "barrier") and "cluster" not in parts:
        return "barrier"
    if any(part.startswith("mbarrier") for part in parts) and name != "fence":
        return "mbarrier"
    if name == "call" and ((callee := _callee(instruction))[:1] == "%" or callee in functions):
        return "call"
    return None


def _callee(call: Instruction) -> str:
    return next((operand for operand in call.operands if not operand.startswith("(")), "")


def _functions_that_meet(module: Module) -> set[str]:
    """Or exit. Those that do so themselves, and all their callers."""
    callers, direct = nx.DiGraph(), object()
    callers.add_node(direct)
    for name, function in module.functions.items():
        for instruction in function.code:
            if instruction.name == "exit" or _meeting(instruction, set()):
                callers.add_edge(direct, name)
            elif instruction.name == "call":
                callers.add_edge(_callee(instruction), name)
    return nx.descendants(callers, direct)
