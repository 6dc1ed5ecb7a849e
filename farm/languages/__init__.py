"""Languages. Each is a module, imported only in runners, with two functions:

install(mode, arch, launches)   hooks its builds and launches
classify(error, text)           the Halt for an error of its compiler's, or None
"""

import ast
import contextlib
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from farm.schema.results import Dsl as Dsl
from farm.schema.results import Kernel
from farm.sources.source import Source, imported_modules, parse

if TYPE_CHECKING:
    from farm.ptx.block import Launch

# How a runner treats kernels: skips them, compiles them on stand-ins with no values or with
# values, catches their launches for the static check, interprets them, or runs them on a device.
Mode = Literal[
    "parse", "compile", "compile with values", "compile for analysis", "interpret", "cuda", "cpu"
]
Rebuild = Literal["delayed", "unoptimised"]  # How a deep check has a kernel's PTX built again.

LANGUAGES = (
    "farm.languages.triton.hooks",
    "farm.languages.cpp",
    "farm.languages.cuda.hooks",
    "farm.languages.cuda.driver_api",
)
_BY_NEED: tuple[Dsl, ...] = ("tilelang", "cuda", "triton", "cpp", "torch")
WITH_PTX: tuple[Dsl, ...] = ("triton", "cuda", "tilelang")
WITHOUT_INTERPRETER: tuple[Dsl, ...] = ("cuda", "tilelang")
# Their host code is compiled, and may write to buffers that Python never sees it take.
EXTENSIONS: tuple[Dsl, ...] = ("cpp", "cuda")
_UNHOOKED = {"cutlass": "CuTe DSL", "cuda.tile": "cuTile"}  # By the module that they import.
# The most that one block may ask for.
SHARED_MEMORY_BYTES = {
    arch: kib * 1024
    for arch, kib in {
        "sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227, "sm_100": 227, "sm_103": 227,
        "sm_120": 99,
    }.items()
}  # fmt: skip
MAX_BLOCK_THREADS = 1024


def too_much_shared(nbytes: int, arch: str) -> str | None:
    most = SHARED_MEMORY_BYTES[arch]
    words = f"{nbytes / 1024:g} KiB of shared memory; {arch} allows {most // 1024} KiB"
    return words if nbytes > most else None


def most_demanding(*languages: Dsl | None) -> Dsl | None:
    """Of a candidate's several languages, the one that needs the most of a host."""
    return next((name for name in _BY_NEED if name in languages), None)


class Launches:
    """Where a language notes the candidate's own kernels."""

    def __init__(self, rebuild: Rebuild | None = None) -> None:
        self.rebuild = rebuild
        self.around: Callable[[Any], AbstractContextManager[Any]] = contextlib.nullcontext
        self.autotuned = False
        self.caught: list[Launch] = []
        self.loaded: list[Kernel] = []  # Any call may launch these, by a way that has no hook.
        self.operators: set[str] = set()  # That its CUDA extensions have added to torch.
        self.languages: set[Dsl] = set()  # Of what it has built or launched.
        self.built: dict[str, Kernel] = {}  # By symbol. Each is as it last ran, if a hook saw that.
        self._kernels: dict[int, Kernel] = {}

    @property
    def language(self) -> Dsl | None:
        return most_demanding(*self.languages)

    def note(self, kernel: Kernel) -> None:
        """The last to run comes last, which is how an autotuner's choice is known."""
        self._kernels[id(kernel)] = self._kernels.pop(id(kernel), kernel)
        self.built[kernel.name] = kernel

    def noting(self, function: Callable[..., Any], kernels: list[Kernel]) -> Callable[..., Any]:
        """For a compiled function, which may launch any of these."""

        def call(*args: Any, **kwargs: Any) -> Any:
            for kernel in kernels:
                self.note(kernel)
            with self.around((args, kwargs)):
                return function(*args, **kwargs)

        return call

    def take(self) -> list[Kernel]:
        kernels, self._kernels = self._kernels, {}
        return [k for k in self.loaded if id(k) not in kernels] + list(kernels.values())


def languages_for(dsl: Dsl) -> list[ModuleType]:
    """TileLang takes seconds to import, so only its own candidates get it."""
    names = [*LANGUAGES, *(["farm.languages.tilelang"] if dsl == "tilelang" else [])]
    return [importlib.import_module(name) for name in names]


def detect(source: Source) -> Dsl:
    """A first guess, from the text. L1 and L2 see what it builds and launches."""
    texts = source.python.values()
    packages = {module.partition(".")[0] for text in texts for module in imported_modules(text)}
    trees = filter(None, map(parse, texts))
    builds = [node for tree in trees for node in ast.walk(tree) if _is_load_inline(node)]
    whole = "\n".join(source.by_path.values())
    if any(path.endswith(".cu") for path in source.files):
        return "cuda"
    if any(map(_has_cuda_sources, builds)) or ("cpp_extension" in whole and "__global__" in whole):
        return "cuda"
    if "tilelang" in packages:
        return "tilelang"
    if "triton" in packages:
        return "triton"
    return "cpp" if builds else "torch"


def unhooked_language(source: Source) -> str | None:
    """A language whose launches the farm does not see, so that they pass for a library's."""
    modules = [f"{name}." for text in source.python.values() for name in imported_modules(text)]
    used = (root for root in _UNHOOKED for module in modules if module.startswith(f"{root}."))
    return _UNHOOKED.get(next(used, ""))


def _is_load_inline(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("load_inline") | ast.Attribute(attr="load_inline")):
            return True
    return False


def _has_cuda_sources(call: Any) -> bool:
    given = [*call.args[2:3], *(k.value for k in call.keywords if k.arg == "cuda_sources")]
    return any(ast.unparse(value) not in ("None", "[]", "''") for value in given)
