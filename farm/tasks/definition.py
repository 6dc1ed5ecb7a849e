"""A definition of FlashInfer-Bench's or SOL-ExecBench's, whose workloads are its shapes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from safetensors.torch import load
from torch.overrides import TorchFunctionMode

from farm.definitions.schema import Declared, Problem, Scalar, Stored, Workload
from farm.definitions.solution import returning
from farm.schema.config import Device, ServingSetup
from farm.schema.errors import incomplete, invalid_task
from farm.sources.linked import read_linked
from farm.sources.source import Source, imported_modules
from farm.tasks.execution import execute
from farm.tasks.formats import format_of
from farm.tasks.info import OWN, Shape
from farm.tasks.inputs import families
from farm.tasks.packing import packed
from farm.tasks.task import IMPORTED_RARE, ImportedTask
from farm.tasks.tensors import spec_of, tensors_in

# The most input elements of a workload that L2 tries more than once.
CHEAP_ELEMENTS: dict[Device, int] = {"cuda": 2**27, "cpu": 2**16}
_RANGES = {torch.bool: (0, 2), torch.int8: (-128, 128), torch.uint8: (0, 256)}
_NARROWER = (torch.float32, torch.float16, torch.bfloat16)


class DefinitionTask(ImportedTask):
    requires = tolerance = check_outputs = None

    def __init__(self, source: Source) -> None:
        self._problem = problem = Problem.model_validate_json(source.text)
        self._definition, self._linked = problem.definition, source.linked
        self._workloads = dict(zip(problem.labels(), problem.workloads, strict=True))
        self._names = execute(self.as_candidate())
        varied = any(
            tensor.shape and "float" in tensor.dtype and workload.input(name).type == "random"
            for workload in problem.workloads
            for name, tensor in self._definition.inputs.items()
        )
        self._samples = any(map(self._definition.holds_probabilities, self._definition.inputs))
        self.families = list(families.IMPORTED) if varied and not self._samples else [OWN]
        self.rare_families = list(IMPORTED_RARE)

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]:
        """The smallest first, which is where the task is checked and L2 begins."""
        if device == "cpu" and "triton" in imported_modules(self._definition.reference):
            raise incomplete("the reference uses Triton, so only a GPU can judge this task")
        ordered = sorted(self._workloads.items(), key=lambda item: self._elements(item[1]))
        most = max(CHEAP_ELEMENTS[device], self._elements(ordered[0][1]))
        return [self._shape(label, w, cheap=self._elements(w) <= most) for label, w in ordered]

    def _elements(self, workload: Workload) -> int:
        sizes = self._definition.sizes(workload)
        return sum(math.prod(t.dimensions(sizes)) for t in self._definition.inputs.values())

    def _shape(self, label: str, workload: Workload, *, cheap: bool) -> Shape:
        definition, sizes = self._definition, self._definition.sizes(workload)
        kinds = [workload.input(name).type for name in definition.inputs]
        if not ({"random", "custom"} & set(kinds) or self._samples):
            raise invalid_task(
                f"the workload {workload.uuid} draws no input, so its answer could be remembered"
            )
        return Shape(
            label,
            sizes,
            timed=True,
            cheap=cheap,
            kept=frozenset(n for n, kind in enumerate(kinds) if kind != "random" or self._samples),
            outputs=[_described(tensor, sizes) for tensor in definition.outputs.values()],
        )

    def draw(self, shape: Shape, device: Device, pattern: str = OWN) -> list[Any]:
        workload, custom = self._workloads[shape.label], {}
        if any(given.type == "custom" for given in workload.inputs.values()):
            scalars = {n: i.value for n, i in workload.inputs.items() if isinstance(i, Scalar)}
            make = self._names[str(self._definition.custom_inputs_entrypoint)]
            custom = make(shape.sizes | scalars, torch.device(device))
        arguments = []
        for name, declared in self._definition.inputs.items():
            match given := workload.input(name):
                case Scalar():
                    value: Any = given.value
                case Stored():
                    value = load(self._blob(given.path))[given.tensor_key]
                case _ if given.type == "custom":
                    value = custom[name]
                case _:
                    value = _random(declared, shape.sizes, device)
            if isinstance(value, torch.Tensor):
                value = value.to(device)
                if (got := str(spec_of(value))) != (wanted := _described(declared, shape.sizes)):
                    raise invalid_task(f"at {shape.label} the input {name} is {got}, not {wanted}")
            if self._definition.holds_probabilities(name):
                value = _shuffled(value) if isinstance(given, Stored) else value.softmax(-1)
            arguments.append(value)
        return arguments

    def _blob(self, name: str) -> bytes:
        if name in self._linked:
            return read_linked(self._linked[name], self._problem.digests[name])
        return self._problem.blobs[name]

    def init_arguments(self) -> list[Any]:
        return []

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        run = self._names["run"]
        declares_float64 = any(t.dtype == "float64" for t in self._definition.inputs.values())

        def reference(*arguments: Any) -> Any:
            if declares_float64 or all(t.dtype != torch.float64 for t in tensors_in(arguments)):
                return run(*arguments)
            with _Unrounded():
                return run(*arguments)

        return reference

    def as_candidate(self) -> Source:
        text = f"{self._definition.reference}\nimport torch\nsolution = run\n"
        return Source(text=text + returning(self._problem))


class _Unrounded(TorchFunctionMode):
    """These references name their types, and would round float64 inputs at the first cast."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16):
            func = torch.Tensor.double
        if func in (torch.Tensor.view, torch.finfo):
            return func(*args, **(kwargs or {}))
        widened = {name: _widened(value) for name, value in (kwargs or {}).items()}
        return func(*map(_widened, args), **widened)


def _shuffled(probabilities: torch.Tensor) -> torch.Tensor:
    """Stored ones are public, and the tokens that may be picked could be remembered."""
    order = torch.randperm(probabilities.shape[-1], device=probabilities.device)
    return probabilities[..., order]


def _widened(value: Any) -> Any:
    return torch.float64 if isinstance(value, torch.dtype) and value in _NARROWER else value


def _described(tensor: Declared, sizes: dict[str, int]) -> str:
    return f"{tensor.dtype}{list(tensor.dimensions(sizes))}"


def _random(declared: Declared, sizes: dict[str, int], device: Device) -> Any:
    """In the ranges that both benchmarks draw from."""
    shape, dtype = declared.dimensions(sizes), getattr(torch, declared.dtype)
    if format_of(dtype).packing == "fp4":
        return packed(torch.randn(*shape[:-1], 2 * shape[-1], device=device), "fp4").view(dtype)
    if dtype.is_floating_point:
        value = torch.randn(shape, device=device)
        value = value.clamp_(-2, 2) if format_of(dtype).is_fp8 else value
    else:
        low, high = _RANGES.get(dtype, (-1024, 1024))
        value = torch.randint(low, high, shape, device=device)
    return value.to(dtype).item() if declared.shape is None else value.to(dtype)
