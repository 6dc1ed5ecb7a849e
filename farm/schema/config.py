"""Profiles, serving set-ups, and the options that a caller chooses."""

import hashlib
from typing import Annotated, Any, Literal, Self, TypeVar, cast, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from farm.schema.errors import FarmError, Level, explain

PRIMARY_CONCURRENCY = 512
DEFAULT_ARCH = "sm_103"
DEEP_PROOF_S = 30
MAX_RANKS = 64
_RANKS = "tensor_parallel_size"

Device = Literal["cuda", "cpu"]
Arch = Literal["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120"]
Baseline = Literal["default", "eager", "compile"]
Precision = Literal["fp16", "bf16"]
Priority = Literal["low", "normal", "high"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"  # As in Ray and Kubernetes.
_LabelKey = Annotated[str, Field(pattern=rf"^([a-z0-9.-]+/)?{_LABEL}$")]
_LabelValue = Annotated[str, Field(pattern=rf"^{_LABEL}$")]


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Limits(Config):
    memory_gib: PositiveFloat
    gpu_memory_gib: PositiveFloat
    processes: PositiveInt
    output_mib: PositiveFloat


class Bounds(Config):
    """How much of a cluster the farm may use."""

    gpus: int | None = Field(default=None, ge=0, le=4096)
    labels: dict[_LabelKey, _LabelValue] = {}  # That a node must have.


class Profile(Config):
    name: str
    until: Level
    competitive: bool  # Measure the champion, reject regressions, and promote.
    ncu: bool
    deep: bool = False  # Run the deep checks on whatever passes L3.
    proof_s: float = Field(default=0, ge=0, le=600)  # For the prover. With 0 it does not run.
    track_all: bool  # Send MLflow every record, and not only summaries and each task's best.
    l2_inputs: int = Field(ge=20, le=10_000)
    l3_calls: int = Field(ge=64, le=10_000)
    l3_rounds: int = Field(default=1, ge=1, le=100)  # Each in new processes.
    noise_floor: float = Field(ge=0, lt=1)
    budgets_s: dict[Level, PositiveFloat]
    torch_headers_s: float = Field(ge=0)
    limits: Limits
    stall_s: PositiveFloat
    patience_s: PositiveFloat


class Architecture(Config):
    """A Hugging Face config.json. The fields named here give the regions their shapes."""

    model_config = ConfigDict(extra="allow")
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    vocab_size: PositiveInt

    def size(self, *names: str) -> int:
        """The first of these that it gives, or 0."""
        given = ((self.model_extra or {}).get(name) for name in names)
        return next((value for value in given if type(value) is int and value > 0), 0)

    @property
    def attention(self) -> tuple[int, int, int]:
        """Its heads, its KV heads, and the size of each."""
        heads = self.size("num_attention_heads")
        size = self.size("head_dim", "v_head_dim") or self.hidden_size // max(heads, 1)
        return heads, self.size("num_key_value_heads") or heads, size

    def split(self, ranks: int) -> Self:
        """What each rank of a tensor-parallel engine holds. Too few KV heads are copied."""
        if ranks == 1:
            return self
        heads, kv_heads, size = self.attention
        whole = {
            "num_attention_heads": heads,
            "num_key_value_heads": ranks if kv_heads and ranks % kv_heads == 0 else kv_heads,
            "intermediate_size": self.intermediate_size,
            "moe_intermediate_size": self.size("moe_intermediate_size"),
        }
        for name, count in whole.items():
            if count % ranks:
                raise ValueError(f"a {_RANKS} of {ranks} does not divide the {name}, {count}")
        parts = {name: count // ranks for name, count in whole.items() if count}
        return self.model_copy(update=parts | {"head_dim": size})


class Sampling(Config):
    """As in vLLM's `SamplingParams`."""

    temperature: float = Field(default=1, ge=0.01, le=2)
    top_k: int = Field(default=0, ge=0)
    top_p: float = Field(default=1, gt=0, le=1)


class ServingSetup(Config):
    name: str
    device: Device
    regions: list[str] | None = None  # None for every region.
    model: Architecture
    config_json: str | None = None  # For vLLM, if `model` has only its sizes.
    weights: str | None = None  # An absolute folder, or a Hugging Face id. None for seeded ones.
    engine: dict[str, JsonValue]
    engine_gib: PositiveFloat  # For each rank, beyond what `weights` take.
    engines_per_side: int = Field(ge=2)
    engines_to_confirm: int = Field(default=4, ge=2)
    prompt_tokens: PositiveInt
    output_tokens: int = Field(ge=2)
    sampling: Sampling | None = None  # None for greedy requests.
    runs: dict[PositiveInt, Annotated[int, Field(ge=5)]]
    primary_concurrency: PositiveInt = PRIMARY_CONCURRENCY  # At which a champion must gain.

    @property
    def label(self) -> str:
        """Its name and two hashes. An edited set-up is another one, with champions of its own.

        Records of version 0.1.0 have only the first hash, so what goes into it must not change.
        """
        fields = {"model", "engine", "prompt_tokens", "output_tokens"}
        given = {name for name in ("config_json", "sampling") if getattr(self, name)}
        served = self.model_dump_json(include=fields | given)
        rest = (self.weights, sorted(self.runs.items()), self.engines_per_side)
        chosen = {self.primary_concurrency} - {PRIMARY_CONCURRENCY}
        parts = (served, repr((*rest, self.engines_to_confirm, *chosen)))
        return "-".join([self.name, *(hashlib.sha256(p.encode()).hexdigest()[:8] for p in parts)])

    @property
    def ranks(self) -> int:
        return cast(int, self.engine.get(_RANKS, 1))

    @property
    def step_tokens(self) -> int | None:
        """The most in one step, unless that is left to vLLM."""
        step = self.engine.get("max_num_batched_tokens")
        return step if type(step) is int and step > 0 else None

    @property
    def devices(self) -> int:
        """Of one node. A CPU holds all the ranks."""
        return self.ranks if self.device == "cuda" else 1

    @property
    def shard(self) -> Architecture:
        """The model as a kernel meets it."""
        return self.model.split(self.ranks)

    @field_validator("engine")
    @classmethod
    def _is_split_by_tensor(cls, engine: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name, value in engine.items():
            if name == _RANKS and not (type(value) is int and 1 <= value <= MAX_RANKS):
                raise ValueError(f"{name} must be a whole number from 1 to {MAX_RANKS}")
            if name != _RANKS and name.endswith("_parallel_size") and value != 1:
                raise ValueError(f"{name} must be 1, as L4 splits a model only by {_RANKS}")
        return engine

    @model_validator(mode="after")
    def _splits_evenly(self) -> Self:
        self.model.split(self.ranks)
        return self

    @model_validator(mode="after")
    def _has_primary(self) -> Self:
        if self.primary_concurrency not in self.runs:
            raise ValueError(f"runs must include concurrency {self.primary_concurrency}")
        return self


class Options(Config):
    profile: Profile
    until: Level = "L4"
    device: Literal["auto", "cuda", "cpu"] = "auto"
    arch: Arch | None = None
    precision: Precision | None = None
    backward: bool = False
    hardware: str | None = None
    baseline: Baseline = "default"
    allow_tf32: bool = False
    allow_library: bool = False
    deep: bool = False
    require_proof: bool = False  # For promotion.
    fresh: bool = False
    priority: Priority = "normal"
    serving: list[ServingSetup] = []

    @field_validator("arch", mode="before")
    @classmethod
    def _names_the_gpu(cls, arch: object) -> object:
        """sm_90a is sm_90, as every build is for the architecture-specific target."""
        return arch.removesuffix("a") if isinstance(arch, str) else arch

    @field_validator("precision", mode="before")
    @classmethod
    def _is_a_cast(cls, precision: object) -> object:
        return None if precision == "fp32" else precision

    @property
    def last_level(self) -> Level:
        return min(self.until, self.profile.until)

    @property
    def proof_s(self) -> float:
        return max(self.profile.proof_s, DEEP_PROOF_S * self.deep)

    def setup_for(self, region: str | None, device: Device) -> ServingSetup | None:
        setups = (s for s in self.serving if s.device == device and region)
        return next((s for s in setups if s.regions is None or region in s.regions), None)


C = TypeVar("C", bound=Config)


def validated(schema: type[C], values: dict[str, Any], what: str) -> C:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise FarmError(f"bad {what}: {explain(error)}") from None
