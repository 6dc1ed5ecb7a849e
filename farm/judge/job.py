"""One verification, as the levels see it."""

import random
import secrets
from dataclasses import dataclass, field
from typing import Literal

from farm.languages import LANGUAGES, Dsl, Language, Mode, Rebuild, detect, languages_in
from farm.sandbox.confined import Budget
from farm.sandbox.device_context import DeviceContext, Workspace
from farm.schema.config import DEFAULT_ARCH, Device, Limits, Options, ServingSetup
from farm.schema.errors import Failure, Level
from farm.schema.proofs import ProofResult
from farm.schema.results import BenchmarkResult, Survey
from farm.sources.source import Source
from farm.tasks import TaskSource
from farm.tasks.info import TaskInfo
from farm.tasks.oversized import oversized_bytes

Role = Literal["candidate", "champion", "baseline"]


def new_seed() -> int:
    """53 bits are the most that every JSON reader keeps exactly."""
    return secrets.randbits(53)


@dataclass(frozen=True)
class Champion:
    record_id: str
    source: Source


@dataclass(frozen=True)
class Job:
    id: str
    candidate: Source
    dsl: Dsl
    task: TaskSource
    task_info: TaskInfo
    options: Options
    device_context: DeviceContext
    setup: ServingSetup | None = None
    champion: Champion | None = None  # None while the baseline is the champion.
    alone: bool = False  # With the device's memory to itself.
    seed: int | None = None  # Of a replay. Any other job's are drawn in secret.
    text_fault: Failure | None = None
    rebuild: Rebuild | None = None
    oversized: bool = False  # It may be tried past 2^31 elements.
    neighbours: tuple[DeviceContext, ...] = ()  # The other GPUs of a tensor-parallel L4.
    autotuned: bool = False  # As L1 found.
    proof: ProofResult | None = None
    folds_weights: bool = False  # As L2 found: its constructor needs them.
    benchmark: BenchmarkResult | None = None  # L3's, which L4 holds its gain against.
    survey: Survey = field(default_factory=Survey)  # L1's.
    secret: int = field(default_factory=new_seed, repr=False)

    @property
    def l2_seed(self) -> int:
        return self.secret if self.seed is None else self.seed

    @property
    def sizes_seed(self) -> int:
        """L1's runner is told it, and can learn nothing of the values from it."""
        return random.Random(f"sizes {self.l2_seed}").getrandbits(32)

    @property
    def language(self) -> Language:
        return LANGUAGES[self.dsl]

    @property
    def device(self) -> Device:
        return self.device_context.hardware.device

    @property
    def device_contexts(self) -> list[DeviceContext]:
        return [self.device_context, *self.neighbours]

    @property
    def arch(self) -> str:
        return (
            self.options.arch
            or self.device_context.hardware.arch
            or self.candidate.target
            or DEFAULT_ARCH
        )

    @property
    def interpreted(self) -> bool:
        return self.mode_of("candidate") == "interpret"

    @property
    def may_wrap(self) -> bool:
        """Whether a library may do all of the work."""
        return self.options.allow_library or self.candidate.changes_vllm

    @property
    def production(self) -> Source | None:
        """vLLM's own kernel, where that is the baseline."""
        wanted = self.options.baseline == "default" and self.device == "cuda"
        return Source(text=text) if wanted and (text := self.task_info.baseline) else None

    @property
    def compiles_baseline(self) -> bool:
        """On a GPU, vLLM runs torch.compile's code for a region that has no kernel there."""
        by_default = not self.task_info.imported and self.device == "cuda" and not self.production
        return self.options.baseline == "compile" or (
            self.options.baseline == "default" and by_default
        )

    @property
    def limits(self) -> Limits:
        """The profile's, and on top of them the memory that the task itself needs."""
        limits, task_info = self.options.profile.limits, self.task_info
        tensors = 4 * (max(case.nbytes for case in task_info.cases) + task_info.parameter_bytes)
        on_gpu = (
            tensors + 2 * task_info.peak_bytes + (self.oversized and oversized_bytes(task_info))
        )
        memory = {
            "memory_gib": limits.memory_gib + tensors / 2**30,
            "gpu_memory_gib": limits.gpu_memory_gib + on_gpu / 2**30,
        }
        return limits.model_copy(update=memory)

    def budget(self, level: Level) -> Budget:
        profile = self.options.profile
        has_headers = level == "L1" and any(one.is_extension for one in self.languages_of())
        headers = profile.torch_headers_s if has_headers else 0
        return Budget(profile.budgets_s[level] + headers)

    def source(self, role: Role) -> Source:
        if role == "candidate":
            return self.candidate
        if role == "champion" and self.champion:
            return self.champion.source
        reference = self.task_info.reference
        if not self.compiles_baseline:
            return self.production or reference
        is_model, name = self.task.format == "kernelbench", self.task.entry_point
        compiling = _COMPILED_MODEL if is_model else _COMPILED_FUNCTION.format(name)
        return reference.model_copy(update={"text": reference.text + compiling})

    def language_of(self, role: Role) -> Language:
        return self.language if role == "candidate" else LANGUAGES[detect(self.source(role))]

    def languages_of(self, role: Role = "candidate") -> list[Language]:
        """A program may mix them."""
        return languages_in(self.source(role), also=self.language_of(role).name)

    def mode_of(self, role: Role) -> Mode:
        """How a runner on the job's device runs that program."""
        return "cuda" if self.device == "cuda" else self.language_of(role).cpu_mode or "cpu"

    def workspace(self, role: Role) -> Workspace:
        return self.device_context.workspace(self.id, role, self.source(role))


_COMPILED_FUNCTION = "\n{0} = torch.compile({0}, dynamic=False)\n"
_COMPILED_MODEL = """
def ModelNew(*arguments):
    model = Model(*arguments)
    model.compile(dynamic=False)
    return model
"""
