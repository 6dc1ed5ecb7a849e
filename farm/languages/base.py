"""What the farm knows of a language. Clients load this, so it imports no compiler."""

import ast
import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Protocol, cast

from farm.host import toolchain
from farm.schema.errors import Halt
from farm.sources.source import Source, imported_modules, parse

if TYPE_CHECKING:
    from farm.languages.launches import Launches

# How a runner treats kernels: skips them, compiles them on stand-ins with no values or with
# values, catches their launches for the static check, only notes them, records them in a plan,
# interprets them, or runs them on a device.
Mode = Literal[
    "parse",
    "compile",
    "compile with values",
    "compile for analysis",
    "survey",
    "record",
    "interpret",
    "cuda",
    "cpu",
]
Rebuild = Literal["delayed", "unoptimised", "idle"]  # How a check has a kernel's PTX built again.


class Hooks(Protocol):
    """A module that follows a language's builds and launches inside a runner."""

    def install(self, mode: Mode, arch: str, launches: "Launches") -> None:
        """Makes builds and launches do what `mode` asks, and report to `launches`."""

    def classify(self, error: BaseException, text: str) -> Halt | None:
        """The rejection for an error of this language's compiler, or None for any other."""


class Scan:
    """What detection reads in a candidate's text. Each part is found once, for all languages."""

    def __init__(self, source: Source) -> None:
        self.source = source

    @cached_property
    def packages(self) -> set[str]:
        """The top-level packages that it imports."""
        return {module.partition(".")[0] for module in self._imported}

    def imports(self, module: str) -> bool:
        """Whether it imports that dotted name or a part of it, in either form of the statement."""
        return any(f"{name}.".startswith(f"{module}.") for name in self._imported)

    @cached_property
    def _imported(self) -> set[str]:
        names = {name for text in self.source.python.values() for name in imported_modules(text)}
        for node in self._nodes:
            if isinstance(node, ast.ImportFrom) and node.module:
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
        return names

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        trees = filter(None, map(parse, self.source.python.values()))
        return [node for tree in trees for node in ast.walk(tree)]

    @cached_property
    def inline_builds(self) -> list[ast.Call]:
        """Its calls of torch's `load_inline`."""
        calls = []
        for node in self._nodes:
            match node:
                case ast.Call(ast.Name("load_inline") | ast.Attribute(attr="load_inline")):
                    calls.append(node)
        return calls


@dataclass(frozen=True, kw_only=True)
class Language:
    name: str  # A record's `dsl`.
    detect: Callable[[Scan], bool]
    package: str | None = None  # Its compiler's, whose frames are left out of feedback.

    # Names of modules that are `Hooks`. Only runners import them.
    hooks: tuple[str, ...] = ()
    # Every runner has them, so its kernels are seen even where the text does not show them.
    # Otherwise only its own candidates do, which spares the rest a slow import.
    always_hooked: bool = True
    module: str | None = None  # Whose import installs them in any other candidate's runner.

    tools: tuple[toolchain.Tool, ...] = ()  # Without which L1 is `incomplete`.
    imports_need_tools: bool = False  # Then L0 is too.

    has_kernels: bool = True
    targets_gpu: bool = True  # Otherwise it is judged on a CPU, and built as it is imported.
    # How a host with no GPU runs it. With None, such a host stops after L1.
    cpu_mode: Literal["cpu", "interpret"] | None = None
    builds_each_shape: bool = True  # Otherwise one build serves them all.
    # Its host code is compiled, and may write to buffers that Python never sees it take.
    is_extension: bool = False
    has_ptx: bool = False  # For the static check, the sanitizers and rebuilds.
    least_proof_s: float = math.inf  # That recording its plans takes, if that can be done.
    tf32_advice: str = "its matrix product uses TF32. Compute it in float32"

    @property
    def uses_nvcc(self) -> bool:
        return toolchain.NVCC in self.tools

    def load_hooks(self) -> list[Hooks]:
        return [cast(Hooks, importlib.import_module(name)) for name in self.hooks]
