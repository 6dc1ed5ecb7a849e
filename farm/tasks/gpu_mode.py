"""A problem of GPU MODE's. It draws its own inputs, and its own check judges the outputs."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

from farm.definitions.gpu_mode import ENTRY_POINT, Arguments, Lists
from farm.schema.config import Device, ServingSetup
from farm.schema.errors import incomplete, invalid_task
from farm.sources.source import Source
from farm.tasks.dispatch import OpMode, op_name
from farm.tasks.execution import execute
from farm.tasks.formats import format_of
from farm.tasks.info import OWN, Shape
from farm.tasks.task import ImportedTask, Outputs
from farm.tasks.tensors import bytes_in, map_tensors, tensors_in

REQUIRED = ("generate_input", "ref_kernel", "check_implementation")
CPU_BYTES = 2**22  # Of a test's inputs. With no GPU, the first that is larger ends the list.
_NAMES_A_GPU = re.compile(r"""(?<=["'])cuda(?::0)?(?=["'])|(?<=\.)cuda(?=\(\))""")
_PLAIN = torch.Tensor | int | float | str | torch.dtype | None


class GpuModeTask(ImportedTask):
    requires = tolerance = None

    def __init__(self, source: Source) -> None:
        self._source, self._lists = source, Lists.model_validate_json(source.text)
        self._reference = cache(self._imported)
        self._structure: Any = None  # Of the reference's last answer.
        # Its check has absolute tolerances, and its inputs depend on one another.
        self.families, self.rare_families = [OWN], list[str]()

    def _imported(self, device: str) -> Any:
        """Its files name the GPU, so a CPU runs them with that name changed."""
        helpers = self._source.helpers
        if device == "cpu":
            helpers = {name: _NAMES_A_GPU.sub("cpu", text) for name, text in helpers.items()}
        module = execute(Source(text="import reference", helpers=helpers))["reference"]
        if missing := [name for name in REQUIRED if not hasattr(module, name)]:
            raise invalid_task(f"its reference.py does not define {', '.join(missing)}")
        return module

    def _beside(self, data: Any) -> Any:
        return self._reference("cpu" if all(t.is_cpu for t in tensors_in(data)) else "cuda")

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]:
        """Those that differ only in their seeds are one, as the farm mixes in its own."""
        tests, benchmarks = (
            {_label(arguments): arguments for arguments in listed}
            for listed in (self._lists.tests or self._lists.benchmarks, self._lists.benchmarks)
        )
        if device == "cpu":
            tests = benchmarks = self._small(tests)
        return [
            Shape(label, arguments, label in benchmarks, label in tests, kept=frozenset([0]))
            for label, arguments in (tests | benchmarks).items()
        ]

    def _small(self, tests: dict[str, Arguments]) -> dict[str, Arguments]:
        small: dict[str, Arguments] = {}
        for label, arguments in tests.items():
            if small and bytes_in(self.draw(Shape(label, arguments), "cpu")) > CPU_BYTES:
                break
            small[label] = arguments
        return small

    def draw(self, shape: Shape, device: Device, pattern: str = OWN) -> list[Any]:
        generate = self._reference(device).generate_input
        with _Poisoned():
            data = generate(**shape.sizes)
        if others := [x for x in pytree.tree_leaves(data) if not isinstance(x, _PLAIN)]:
            raise invalid_task(
                f"its input holds a {type(others[0]).__name__}, and a candidate can be given only "
                "tensors, numbers and text, in tuples, lists and dicts"
            )
        return [map_tensors(lambda tensor: tensor.to(device), data)]

    def init_arguments(self) -> list[Any]:
        return []

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        def reference(data: Any) -> Any:
            try:
                # Some build modules and replace their weights, and would seem to be random.
                with torch.random.fork_rng(devices=[]):
                    answer = self._beside(data).ref_kernel(data)
            except (RuntimeError, ValueError):
                if any(map(_is_fp4_before_blackwell, tensors_in(data))):
                    raise incomplete("its reference multiplies FP4, and needs Blackwell") from None
                raise
            self._structure = pytree.tree_structure(answer)
            return answer

        return reference

    def check_outputs(self, inputs: list[Any], outputs: Outputs, _: Outputs) -> None:
        answer = pytree.tree_unflatten(outputs, self._structure)
        result = self._beside(inputs).check_implementation(*inputs, answer)
        # The older problems return only a message, which is empty if it is right.
        is_right, message = result if isinstance(result, tuple) else (not result, result)
        if not is_right:
            raise AssertionError(message)

    def as_candidate(self) -> Source:
        text = f"import torch\nfrom reference import ref_kernel as {ENTRY_POINT}\n"
        return Source(text=text, helpers=self._source.helpers)


def _is_fp4_before_blackwell(tensor: torch.Tensor) -> bool:
    is_fp4 = format_of(tensor.dtype).float_bits == 4
    return is_fp4 and not (tensor.is_cuda and torch.cuda.get_device_capability() >= (10, 0))


def _label(arguments: Arguments) -> str:
    words = (f"{name}={value}" for name, value in arguments.items() if name != "seed")
    return " ".join(words)[:200] or "the task's shape"


class _Poisoned(OpMode):
    """A buffer from `empty` could hold the reference's last answer. This fills it with NaN."""

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if op_name(func).startswith(("empty", "new_empty")):
            result.untyped_storage().fill_(0xFF)
        return result
