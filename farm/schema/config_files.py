"""Reading a caller's options from built-in files, its own files, and a model's config.json."""

import json
import re
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ConfigDict

from farm.schema import pretrained
from farm.schema.config import Config, Device, Options, Profile, ServingSetup, validated
from farm.schema.errors import FarmError

CONFIGS = Path(__file__).parents[1] / "configs"
HUB_ID = r"\w[\w.-]*/[\w.-]+"


class _Loader(yaml.SafeLoader):
    """PyYAML's own keeps the last value of a repeated key, which YAML forbids."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        mapping, seen = super().compose_mapping_node(anchor), set()
        for key, _ in mapping.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is repeated"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return mapping


class _Pretrained(Config):
    model_config = ConfigDict(extra="allow")
    device: Device
    weights: str


def load_options(
    profile: str | Path, serving: str | Path | None = None, track_all: bool = False, **chosen: Any
) -> Options:
    names = [serving] if serving else _built_in("serving")
    setups = [setup for name in names for setup in load_setups(name)]
    values = {"profile": _load_profile(profile, track_all), "serving": setups, **chosen}
    return validated(Options, values, "option")


def load_setups(name: str | Path) -> list[ServingSetup]:
    """A model that is named by itself gets a set-up for each device."""
    path = Path(name)
    on_the_hub = re.fullmatch(HUB_ID, str(name)) and path.suffix not in (".yaml", ".yml")
    if name not in _built_in("serving") and (path.is_dir() or (on_the_hub and not path.exists())):
        own = {"name": path.resolve().name, "weights": str(name)}
        given = [_with_weights(own | {"device": device}, Path()) for device in get_args(Device)]
    else:
        values = _read("serving", name)
        given = [_with_weights(values, path.parent) if values.get("weights") else _sized(values)]
    return [validated(ServingSetup, values, f"serving set-up {name}") for values in given]


def _with_weights(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The model's own config.json and the device's defaults fill in what is not given."""
    given = validated(_Pretrained, values, f"serving set-up {values['name']}")
    local = folder / Path(given.weights).expanduser()
    weights = str(local.resolve()) if local.is_dir() else given.weights
    defaults = yaml.safe_load((CONFIGS / "pretrained.yaml").read_bytes())[given.device]
    values = _sized(_merged(defaults | {"model": pretrained.read_config(weights)}, values))
    setup = validated(ServingSetup, values | {"weights": weights}, f"model {given.weights}")
    tokens = setup.prompt_tokens + setup.output_tokens
    cache = pretrained.cache_bytes(setup.shard.model_dump(), max(setup.runs), tokens)
    sized = {"kv_cache_memory_bytes": cache} | setup.engine
    gib = setup.engine_gib + (0 if "engine_gib" in given.model_fields_set else cache / 2**30)
    return setup.model_dump() | {"engine": sized, "engine_gib": gib}


def _sized(values: dict[str, Any]) -> dict[str, Any]:
    """A config.json that nests or renames its sizes is kept for vLLM, and `model` gets those."""
    config = values.get("model")
    if not isinstance(config, dict) or pretrained.has_usual_names(config):
        return values
    return values | {"model": pretrained.text_sizes(config), "config_json": json.dumps(config)}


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
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        names = ", ".join(_built_in(kind))
        raise FarmError(f"cannot read {name}: {error.strerror}. Built in: {names}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise FarmError(f"{name} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise FarmError(f"{name} must hold `key: value` lines")
    return {"name": path.stem} | values
