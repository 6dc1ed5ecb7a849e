"""Running a candidate's host code on stand-ins across a region's sizes, inside its runner."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from farm.languages.launches import Launches, Seen
from farm.ptx.block import Launch
from farm.runner.fake_cuda import stand_in
from farm.runner.program import Program
from farm.runner.protocol import Contract, FindGroups
from farm.schema.errors import shorten
from farm.schema.results import MAX_NAME, Survey
from farm.tasks.info import Sizes
from farm.tasks.reference import load_task
from farm.tasks.region import Region
from farm.tasks.sizes.forms import DECLINES, FAILS, LAUNCHES, Features
from farm.tasks.sizes.groups import find_groups
from farm.tasks.sizes.space import SizeSpace
from farm.tasks.tensors import map_specs

_REPEATS = 3  # Of one kernel in a call. Further launches are only counted.


def space_of(contract: Contract) -> SizeSpace:
    region = load_task(contract.task)
    assert isinstance(region, Region)
    return SizeSpace(region, contract.task_info, contract.device)


def survey(
    request: FindGroups,
    program: Program,
    launches: Launches,
    as_if_on_a_gpu: Callable[[], AbstractContextManager[Any]],
) -> Survey:
    space = space_of(request.contract)

    def launches_at(sizes: Sizes) -> Features:
        arguments, features = map_specs(stand_in.valueless, space.arguments(sizes)), Features()
        launches.seen.clear()
        launches.caught.clear()
        try:
            with as_if_on_a_gpu():
                if not program.supports(arguments):
                    return {DECLINES: True}
                program.call(*arguments)
        except Exception as error:  # noqa: BLE001  # Only real tensors show whose fault it is.
            features[FAILS] = type(error).__name__
        return features | dict(_features([*launches.seen, *map(_as_seen, launches.caught)]))

    found = find_groups(space, request.contract.constants, launches_at, request.seconds)
    if error := launches_at(space.timed).get(FAILS):
        words = f"without values its host code ends early, with {error}"
        found.cut_short = shorten(words, MAX_NAME)
    return found


def _as_seen(launch: Launch) -> Seen:
    """A compiled kernel's parameters have no names, and a wider one is a struct."""
    arguments = {
        f"argument {number}": int.from_bytes(value, "little")
        for number, value in enumerate(launch.arguments)
        if value and len(value) <= 8
    }
    threads = {f"block[{axis}]": size for axis, size in enumerate(launch.block)}
    return Seen(launch.flow.kernel.name, launch.grid or (), threads | arguments)


def _features(seen: list[Seen]) -> Iterator[tuple[str, Hashable]]:
    counts = Counter[str]()
    for launch in seen:
        counts[launch.kernel] += 1
        if (count := counts[launch.kernel]) <= _REPEATS:
            prefix = launch.kernel + "'" * (count - 1)
            grid = {f"grid[{axis}]": size for axis, size in enumerate(launch.grid)}
            for name, value in (grid | launch.arguments).items():
                yield from _described(f"{prefix}.{name}", value)
    yield from ((f"{LAUNCHES} {kernel}", count) for kernel, count in counts.items())


def _described(name: str, value: Any) -> Iterator[tuple[str, Hashable]]:
    """A float is left out: it is a scale or an epsilon, which may follow the size in any way."""
    match value:
        case torch.Tensor():
            yield f"{name}.numel", value.numel()
        case int() | str() | None:
            yield name, value
        case tuple() | list():
            for number, part in enumerate(value):
                yield from _described(f"{name}[{number}]", part)
        case object(block_shape=block_shape):  # A tensor descriptor.
            yield from _described(f"{name}.block", block_shape)
        case object(value=inner):  # A constexpr.
            yield from _described(name, inner)
        case object(__name__=str(label)) | object(name=str(label)):  # A function or a dtype.
            yield name, label
