"""What the judge needs of any task."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol

import torch
from torch.utils.flop_counter import FlopCounterMode

from farm.schema.config import Arch, Device, ServingSetup
from farm.sources.source import Source
from farm.tasks.dispatch import OpMode
from farm.tasks.formats import Packing
from farm.tasks.info import OWN, Lookup, Place, Requirement, Shape
from farm.tasks.inputs import rare
from farm.tasks.tensors import bytes_in

Outputs = list[torch.Tensor]
# Given the inputs, the candidate's outputs and the reference's. It returns False or raises
# AssertionError if they are wrong.
OutputCheck = Callable[[list[Any], Outputs, Outputs], object]
# Given the same, it returns the candidate's outputs without the choices that are left free.
Canonical = Callable[[list[Any], Outputs, Outputs], Outputs]

IMPORTED_RARE = (*rare.LARGE, rare.BLOCKS)


class Task(Protocol):
    @property
    def families(self) -> list[str]: ...

    @property
    def rare_families(self) -> list[str]:
        """Those of farm.tasks.inputs.rare that it allows."""

    @property
    def poison(self) -> Callable[..., None] | None:
        """Given its arguments, puts NaN in them wherever the answer must not depend on them."""

    @property
    def padding(self) -> dict[int, int]:
        """What each index holds in the rows that pad a batch, by its number among the tensors."""

    @property
    def lookups(self) -> Sequence[Lookup]: ...

    @property
    def packed(self) -> Mapping[str, Packing]:
        """What its tensors of integers hold, by names such as "input 1" and "output 0"."""

    @property
    def patterns(self) -> Sequence[str]:
        """Those of its families that it draws itself."""

    @property
    def uncopied(self) -> frozenset[int]:
        """The arguments that are too large to copy for each run of the reference."""

    @property
    def baseline(self) -> str | None:
        """The source of vLLM's own kernel, written as a candidate."""

    @property
    def baseline_arch(self) -> Arch | tuple[Arch, ...] | None:
        """The only architectures that the baseline runs on."""

    @property
    def place(self) -> Place | str | None:
        """A layer of vLLM's, or the source of a hook."""

    @property
    def decodes(self) -> bool:
        """It gets one token of each request, and never a prompt."""

    @property
    def requires(self) -> Requirement | None: ...

    @property
    def tolerance(self) -> float | None:
        """For its floating-point outputs, in place of the default."""

    @property
    def check_outputs(self) -> OutputCheck | None: ...

    @property
    def backward(self) -> bool | None:
        """Whether its gradients are judged too. None leaves that to its inputs."""

    @property
    def canonical(self) -> Canonical | None: ...

    def shapes(self, device: Device, setup: ServingSetup | None) -> list[Shape]: ...

    def draw(self, shape: Shape, device: Device, pattern: str = OWN) -> list[Any]:
        """The task's own arguments, from torch's global generator."""

    def init_arguments(self) -> list[Any]: ...

    def build(self, init_arguments: list[Any]) -> Callable[..., Any]:
        """The reference. Given float64, it must round nothing."""

    def flops(self, reference: Callable[..., Any], arguments: list[Any]) -> int: ...

    def read_bytes(self, arguments: list[Any]) -> int:
        """The least that a kernel must read."""

    def written_bytes(self, arguments: list[Any]) -> int | None:
        """The least that it must write. None if that is all of its outputs."""

    def check_operands(
        self, shape: Shape, arguments: list[Any], outputs: Outputs, changed: Collection[int]
    ) -> None:
        """Refuses a task whose tensors are not as it declares. The reference wrote to `changed`."""

    def as_candidate(self) -> Source: ...


class _Impatient(OpMode):
    """Counting makes each op several times slower, and some references have a million."""

    ops_left = 20_000

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.ops_left -= 1
        if self.ops_left < 0:
            raise OverflowError("too many ops to count their work")
        return func(*args, **kwargs)


class ImportedTask:
    """What the benchmarks' formats share. They have no place in vLLM, and state no work."""

    baseline = baseline_arch = place = canonical = poison = None
    lookups: Sequence[Lookup] = ()
    patterns: Sequence[str] = ()
    uncopied: frozenset[int] = frozenset()
    packed: Mapping[str, Packing] = MappingProxyType({})
    decodes = False
    backward: bool | None = False

    @property
    def padding(self) -> dict[int, int]:
        return {}

    def flops(self, reference: Callable[..., Any], arguments: list[Any]) -> int:
        with FlopCounterMode(display=False) as counter, _Impatient():
            reference(*arguments)
        return counter.get_total_flops()

    def read_bytes(self, arguments: list[Any]) -> int:
        return bytes_in(arguments)

    def written_bytes(self, arguments: list[Any]) -> int | None:
        return None

    def check_operands(
        self, shape: Shape, arguments: list[Any], outputs: Outputs, changed: Collection[int]
    ) -> None:
        """KernelBench declares none, and a definition's are checked as they are drawn."""
