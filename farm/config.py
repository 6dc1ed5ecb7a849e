"""Profiles, serving set-ups, and the options that a caller chooses."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from farm import pretrained
from farm.errors import FarmError, Level, explain

CONFIGS = Path(__file__).parent / "configs"
PRIMARY_CONCURRENCY = 512
DEFAULT_ARCH = "sm_103"

Device = Literal["cuda", "cpu"]
Arch = Literal["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120"]
Baseline = Literal["default", "eager", "compile"]
Priority = Literal["low", "normal", "high"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
_HUB_ID = r"\w[\w.-]*/[\w.-]+"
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
    track_all: bool  # Send MLflow every record, and not only summaries and each task's best.
    l2_inputs: int = Field(ge=20, le=10_000)
    l3_calls: int = Field(ge=64, le=10_000)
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


class ServingSetup(Config):
    name: str
    device: Device
    regions: list[str] | None = None  # None for every region.
    model: Architecture
    weights: str | None = None  # An absolute folder, or a Hugging Face id. None for seeded ones.
    engine: dict[str, JsonValue]
    engine_gib: PositiveFloat  # Beyond what `weights` take.
    engines_per_side: int = Field(ge=2)
    engines_to_confirm: int = Field(default=4, ge=2)
    prompt_tokens: PositiveInt
    output_tokens: int = Field(ge=2)
    runs: dict[PositiveInt, Annotated[int, Field(ge=5)]]

    @property
    def label(self) -> str:
        """An edited set-up is another one, with champions of its own."""
        served = self.model_dump_json(include={"model", "engine", "prompt_tokens", "output_tokens"})
        return f"{self.name}-{hashlib.sha256(served.encode()).hexdigest()[:8]}"

    @field_validator("runs")
    @classmethod
    def _has_primary(cls, runs: dict[int, int]) -> dict[int, int]:
        if PRIMARY_CONCURRENCY not in runs:
            raise ValueError(f"must include concurrency {PRIMARY_CONCURRENCY}")
        return runs


class _Pretrained(Config):
    model_config = ConfigDict(extra="allow")
    device: Device
    weights: str


class Options(Config):
    profile: Profile
    until: Level = "L4"
    device: Literal["auto", "cuda", "cpu"] = "auto"
    arch: Arch | None = None
    hardware: str | None = None
    baseline: Baseline = "default"
    allow_tf32: bool = False
    allow_library: bool = False
    deep: bool = False
    fresh: bool = False
    priority: Priority = "normal"
    serving: list[ServingSetup] = []

    @property
    def last_level(self) -> Level:
        return min(self.until, self.profile.until)

    def setup_for(self, region: str | None, device: Device) -> ServingSetup | None:
        setups = (s for s in self.serving if s.device == device and region)
        return next((s for s in setups if s.regions is None or region in s.regions), None)


def load_options(
    profile: str | Path, serving: str | Path | None = None, track_all: bool = False, **chosen: Any
) -> Options:
    names = [serving] if serving else _built_in("serving")
    setups = [setup for name in names for setup in _load_setups(name)]
    values = {"profile": _load_profile(profile, track_all), "serving": setups, **chosen}
    return validated(Options, values, "option")


def _load_setups(name: str | Path) -> list[ServingSetup]:
    """A model that is named by itself gets a set-up for each device."""
    path = Path(name)
    on_the_hub = re.fullmatch(_HUB_ID, str(name)) and path.suffix not in (".yaml", ".yml")
    if name not in _built_in("serving") and (path.is_dir() or (on_the_hub and not path.exists())):
        own = {"name": path.resolve().name, "weights": str(name)}
        given = [_with_weights(own | {"device": device}, Path()) for device in get_args(Device)]
    else:
        values = _read("serving", name)
        given = [_with_weights(values, path.parent) if values.get("weights") else values]
    return [validated(ServingSetup, values, f"serving set-up {name}") for values in given]


def _with_weights(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The model's own config.json and the device's defaults fill in what is not given."""
    given = validated(_Pretrained, values, f"serving set-up {values['name']}")
    local = folder / Path(given.weights).expanduser()
    weights = str(local.resolve()) if local.is_dir() else given.weights
    defaults = yaml.safe_load((CONFIGS / "pretrained.yaml").read_bytes())[given.device]
    values = _merged(defaults | {"model": pretrained.read_config(weights)}, values)
    setup = validated(ServingSetup, values | {"weights": weights}, f"model {given.weights}")
    tokens = setup.prompt_tokens + setup.output_tokens
    cache = pretrained.cache_bytes(values["model"], max(setup.runs), tokens)
    sized = {"kv_cache_memory_bytes": cache} | setup.engine
    gib = setup.engine_gib + (0 if "engine_gib" in given.model_fields_set else cache / 2**30)
    return setup.model_dump() | {"engine": sized, "engine_gib": gib}


def _merged(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    both = (key for key, value in given.items() if type(value) is type(defaults.get(key)) is dict)
    return defaults | given | {key: defaults[key] | given[key] for key in both}


def _load_profile(name: str | Path, track_all: bool) -> Profile:
    values = _merged(_read("profiles", "full"), _read("profiles", name))
    return validated(
        Profile, values | {"track_all": True} if track_all else values, f"profile {name}"
    )


def _built_in(kind: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / kind).glob("*.yaml"))


def _read(kind: str, name: str | Path) -> dict[str, Any]:
    path = CONFIGS / kind / f"{name}.yaml" if name in _built_in(kind) else Path(name)
    try:
        values = yaml.safe_load(path.read_bytes())
    except OSError as error:
        names = ", ".join(_built_in(kind))
        raise FarmError(f"cannot read {name}: {error.strerror}. Built in: {names}") from None
    except yaml.YAMLError as error:
        raise FarmError(f"{name} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise FarmError(f"{name} must hold `key: value` lines")
    return {"name": path.stem} | values


C = TypeVar("C", bound=Config)


def validated(schema: type[C], values: dict[str, Any], what: str) -> C:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise FarmError(f"bad {what}: {explain(error)}") from None
