"""What a judge asks of a runner, and what it accepts back. Every reply is only a claim."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from farm.languages import Dsl, Mode, Rebuild
from farm.schema.config import Device
from farm.schema.errors import MAX_FEEDBACK
from farm.schema.results import MAX_WARNINGS, Count, Kernel, Measured, Name, Survey
from farm.tasks import TaskSource
from farm.tasks.constants import Constants
from farm.tasks.info import InitArguments, TaskInfo, Weight

MAX_KERNELS = 256
MAX_TOGETHER = 16  # Calls in one request, or one reply.
Microseconds = Annotated[float, Field(ge=0, lt=1e10)]
Text = Annotated[str, Field(max_length=MAX_FEEDBACK)]
Watch = Literal["nothing", "memory", "provenance"]


@dataclass(frozen=True)
class Start:
    """Precedes any of the candidate's code."""

    mode: Mode
    dsls: list[Dsl]  # The most demanding is last.
    is_judged: bool  # Its kernels must be recognised, which a baseline's need not be.
    arch: str
    source: Path
    arena_bytes: int
    gpu_bytes: float  # The most that torch's allocator may hold.
    rebuild: Rebuild | None
    any_width: bool  # An output may be of another float type than is wanted, or integer type.


@dataclass(frozen=True)
class ImportLibraries:
    """Those that the candidate names, so that their import is not charged to it."""

    names: list[str]


@dataclass(frozen=True)
class Import:
    entry_point: str
    folder: str = ""  # Inside the runner's source.


@dataclass(frozen=True)
class Unload:
    """For a baseline: forget the program, so that another can be imported."""


@dataclass(frozen=True)
class Compile:
    init_arguments: InitArguments
    arguments: bytes


@dataclass(frozen=True)
class Analyse(Compile):
    seconds: float  # After which no launch is begun.


@dataclass(frozen=True)
class Contract:
    """What it takes to know a region's sizes, and those that matter to this candidate."""

    task: TaskSource
    task_info: TaskInfo
    device: Device  # L2's.
    constants: Constants


@dataclass(frozen=True)
class FindGroups:
    contract: Contract
    seconds: float


@dataclass(frozen=True)
class CompileFurther:
    """For the sizes that L2 will pick, so that a GPU does not wait for their builds."""

    contract: Contract
    survey: Survey
    seed: int
    seconds: float  # After which no build is begun.


@dataclass(frozen=True)
class Build:
    init_arguments: InitArguments
    seed: int


@dataclass(frozen=True)
class LoadWeights:
    values: bytes  # Those that it lacks, by the reference's names, from torch.save.
    names: dict[str, str]  # Its own, for each of the reference's that it has.
    rebuild: bool = False  # Build it again, with the values in place while its constructor runs.


@dataclass(frozen=True)
class ReadWeights:
    slots: dict[str, Any]  # Where to put each, by the program's own names.


@dataclass(frozen=True)
class Supports:
    arguments: bytes


@dataclass(frozen=True)
class Call:
    arguments: list[Any]  # With a Slot in place of each tensor.
    outputs: list[Any]  # Slots.
    tables: tuple[Any, ...] = ()  # Those of the arguments' slots that begin `skipped` rows earlier.
    skipped: int = 0


@dataclass(frozen=True)
class Fill:
    """The bytes of memory that a kernel must not read. 0xFF is NaN in every float format."""

    fresh: int = 0xFF
    guard: int = 0xFF  # Around the inputs.


@dataclass(frozen=True)
class Calls:
    calls: list[Call]
    watch: Watch = "nothing"
    timed: bool = True  # Each begins with a cold cache, and when the device is idle.
    probe: bool = False  # Time a kernel of the farm's, in place of the program.
    call_mode: Callable[..., Any] | None = None  # One of farm.runner.call_modes.
    deferred: bool = False  # Say nothing of them until a `Report`.
    poison: int = Fill.fresh
    pinned: bool = False  # Copy each call's inputs to the same addresses, as a CUDA graph needs.
    yardstick: bool = False  # Only fill the outputs, in place of the program.
    configuration: int | None = None  # Every autotuner's, in place of its choice.
    seed: int | None = None  # For its generators, where the reference's get the same.
    patience_s: float | None = None  # For the GPU, once host code has returned.
    seeks: bool = False  # The outputs' slots hold an answer, which the call may come to as well.


@dataclass(frozen=True)
class Report:
    """The next few deferred calls. Reading their times is slower than making them."""


@dataclass(frozen=True)
class Queue:
    """Calls that wait on the device for the judge to raise one flag, and then raise another."""

    calls: list[Call]
    begin: Any  # Slots.
    done: Any
    pinned: bool = False
    yardstick: bool = False


@dataclass(frozen=True)
class Finish:
    """Answered when the device has done all that the runner gave it."""


@dataclass(frozen=True)
class Forget:
    """Drop what is kept of earlier calls: outputs, and the clock's records of queued ones."""


@dataclass(frozen=True)
class Prepare:
    """For a compiled baseline: build for these arguments, and launch nothing."""

    arguments: bytes


class Supported(Measured):
    supported: bool


class Compiled(Measured):
    kernels: Annotated[list[Kernel], Field(max_length=MAX_KERNELS)] = []
    autotuned: bool = False
    language: Dsl | None = None
    deferred: Text | None = None


class Analysed(Measured):
    launches: Count = 0
    finding: Text | None = None
    warnings: Annotated[list[Text], Field(max_length=MAX_WARNINGS)] = []
    deferred: Text | None = None


class Built(Measured):
    weights: Annotated[list[Weight], Field(max_length=4096)]
    loads_itself: bool = False  # It has code of its own for `load_state_dict`.


class Queued(Measured):
    """Outputs are handed over as they lie, as transposing them would be charged to the call."""

    axis_orders: list[list[Count]] = []  # Of each output, from the outermost.


class Activity(Measured):
    """What CUPTI saw of one call."""

    device_us: Microseconds
    by_kernel_us: Annotated[dict[Name, Microseconds], Field(max_length=MAX_KERNELS)]
    launches: Count
    outside_call: bool
    from_graph: bool = False


class Called(Measured):
    wait_us: Microseconds
    activity: Activity | None = None
    kernels: Annotated[list[Kernel], Field(max_length=MAX_KERNELS)] = []  # The candidate's own.
    language: Dsl | None = None
    torch_made_the_answer: bool = False
    overwrote_an_output: bool = False  # Of an earlier call.
    configurations: Count = 0  # The most that one of its autotuners has had to choose from.


class AllCalled(Measured):
    calls: Annotated[list[Called], Field(max_length=MAX_TOGETHER)]
