"""The search for branches and the choice of sizes, on host code that is only a function."""

import random
from functools import cache

import pytest

from farm.checks.task_check import check_task
from farm.regions import REGIONS
from farm.schema.results import SizeGroup, Survey
from farm.sources.source import Source
from farm.tasks import TaskSource
from farm.tasks.constants import constants_in
from farm.tasks.info import Domain, TaskInfo, TensorSpec
from farm.tasks.reference import load_task
from farm.tasks.sizes.groups import find_groups
from farm.tasks.sizes.picks import Rank, pick_sizes
from farm.tasks.sizes.space import SizeSpace
from farm.tasks.tensors import case_of, leaves_in, spec_of, tensors_in


@cache
def space_of(name, device="cuda"):
    region = load_task(TaskSource(name))
    cases = [case_of(s, region.draw(s, "meta"), []) for s in region.shapes(device, None)]
    domain = Domain(most_tokens=2**13 if region.decodes else 2**20)
    info = TaskInfo(False, cases, [], None, 0, False, {}, True, 0, None, None, domain=domain)
    return SizeSpace(region, info, device)


def due_sizes(name, host, seed):
    """`host` is the text of a function from the sizes to what is launched."""
    exec(f"cdiv = lambda a, b: -(-a // b)\n{host}", names := {})
    space, constants = space_of(name), constants_in(Source(text=host))
    survey = find_groups(space, constants, lambda sizes: names["launch"](*sizes), 60)
    assert survey.cut_short is None
    picks = pick_sizes(space, survey, constants, seed)
    return survey, [p.sizes for p in picks if p.rank < Rank.OPTIONAL and p.group is not None]


def test_a_bucket_has_its_edges_and_an_odd_size_tested():
    host = """
def launch(tokens, width):
    rows = 1 + (tokens.bit_length() == 10) + 3 * (tokens * 3 > 5000)
    return {"ROWS": rows, "grid": cdiv(tokens, rows), "BLOCK": 1 << (width - 1).bit_length()}
"""
    survey, sizes = due_sizes("rms_norm", host, 0)
    found = {tuple(g.ranges) for g in survey.groups if g.axis == "tokens"}
    assert found == {((1, 511), (1024, 1666)), ((512, 1023),), ((1667, 2**20),)}
    tokens = {size for size, _ in sizes}
    assert {512, 1023, 1667} <= tokens
    assert any(512 < size < 1023 and size % 2 for size in tokens)
    assert any(512 <= size <= 1023 and width == 16384 for size, width in sizes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("programs", "cap"),
    [("tokens", 132), ("cdiv(tokens, 128)", 8), ("tokens", 65535), ("tokens * width // 512", 4096)],
)
def test_a_capped_grid_is_tested_past_its_cap(programs, cap, seed):
    host = f"def launch(tokens, width):\n    return {{'grid': min({programs}, int('{cap}'))}}"
    _, sizes = due_sizes("rms_norm", host, seed)
    wanted = [
        eval(programs, {"cdiv": lambda a, b: -(-a // b), "tokens": t, "width": w}) for t, w in sizes
    ]
    assert max(wanted) > cap


@pytest.mark.parametrize("seed", range(3))
def test_each_row_of_a_table_on_three_sizes_is_tested(seed):
    host = """
TABLE = {(5120, 13824): [(24, 16), (300, 64), (700, 32)], (2880, 7168): [(100, 64)]}
def launch(tokens, n, k):
    tile = next((tile for most, tile in TABLE.get((n, k), []) if tokens <= most), 128)
    return {"TILE": tile, "grid": cdiv(tokens, tile) * cdiv(n, 64), "k": k}
"""
    _, sizes = due_sizes("fp8_gemm", host, seed)
    assert {(24, 5120, 13824), (25, 5120, 13824), (700, 5120, 13824), (100, 2880, 7168)} <= {*sizes}


def test_a_kernel_that_specialises_on_every_size_has_no_branch():
    host = (
        "def launch(tokens, width):\n    return {'T': tokens, 'W': width, 'N': tokens * width + 3}"
    )
    survey, sizes = due_sizes("rms_norm", host, 0)
    assert [group.launches for group in survey.groups] == [None, None]
    assert len(sizes) <= 5


def test_a_right_shift_in_a_kernel_is_a_limit():
    kernel = "@triton.jit\ndef kernel(n):\n    return n >> 13, n >> 32, n << 5"
    assert constants_in(Source(text=kernel)).kernel_limits == {8192}


def test_a_search_that_runs_out_of_time_says_so():
    space = space_of("rms_norm")
    survey = find_groups(space, constants_in(Source(text="")), lambda sizes: {}, -1)
    assert (survey.groups, survey.cut_short) == ([], "the search for them ended after -1 s")


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("name", REGIONS)
def test_secret_sizes_are_legal_and_vary_and_have_the_shapes_that_are_drawn(name, device):
    space, rng = space_of(name, device), random.Random(0)
    drawn = [space.draw(rng, served=False) for _ in range(12)]
    assert all(space.region.admits(sizes) and space.fits(sizes) for sizes in drawn)
    assert all(len({sizes[axis] for sizes in drawn}) > 1 for axis in range(len(space.axes)))
    real = tensors_in(space.region.draw(space.region.shape(drawn[0], device), "meta"))
    worked_out = leaves_in(TensorSpec, space.arguments(drawn[0]))
    assert list(map(str, worked_out)) == [str(spec_of(tensor)) for tensor in real]


def test_a_runner_that_lies_about_its_groups_gets_the_secret_sizes_and_no_illegal_one():
    space, constants = space_of("rms_norm"), constants_in(Source(text=""))
    lies = [
        SizeGroup(axis="width", ranges=[(2**50, 1)], at=[3, 64]),
        SizeGroup(axis="tokens", ranges=[(0, 0)], at=[3, 65]),
        SizeGroup(axis="depth", ranges=[(1, 2)], at=[]),
    ]
    honest, picks = (pick_sizes(space, Survey(groups=g), constants, 1) for g in ([], lies))
    assert len(honest) == 7
    assert picks[:7] == honest
    assert all(space.region.admits(pick.sizes) for pick in picks)


@pytest.mark.parametrize(
    ("test", "is_faulty"),
    [
        ("tile >= 777", lambda tokens: tokens > 777 * 64),
        ("tl.num_programs(0) == 300", lambda tokens: -(-tokens // 64) == 300),
    ],
)
def test_a_limit_on_programs_is_tried_as_a_count_of_tiles(test, is_faulty):
    kernel = (
        f"TILE = 64\n@triton.jit\ndef kernel():\n tile = tl.program_id(0).to(tl.int64)\n {test}"
    )
    picks = pick_sizes(space_of("fp8_gemm"), Survey(), constants_in(Source(text=kernel)), 0)
    assert any(is_faulty(pick.sizes[0]) for pick in picks[7:] if pick.rank < Rank.OPTIONAL)


def test_limits_are_found_through_names_and_arithmetic():
    found = constants_in(Source(text='''
CAP = tl.constexpr(1 << 12)
CUDA = "__global__ void k() { if (n > 64 * 1024) x = fminf(x, 7.5f); }  // 99"
@triton.jit
def kernel(x, LIMIT: tl.constexpr):
    y = tl.where(x < CAP, tl.clamp(x, -LIMIT, LIMIT), x.to(tl.int16)) * 0.25 + 10**10**10
def run(x):
    kernel[1,](x, LIMIT=30.0 if x.shape[1] in (5120, 2 * 3584) else 1)
    kernel[min(len(x), 528),](x, LIMIT=448.0)
'''))  # fmt: skip
    assert found.kernel_limits == {4096, 448.0, 2**15, 65536, 7.5}
    assert found.host_limits == {5120, 7168, 528}
    assert {5120, 7168} <= found.keys and 0.25 in found.every and 99 not in found.every


def test_a_region_whose_rows_interact_gets_no_padding_and_no_more_tokens():
    text = """import torch
from farm import Region
REGION = Region(
    reference=lambda x: x - x.mean(0),
    arguments=lambda tokens, width: [torch.randn(tokens, width).bfloat16()],
    flops_per_input=2,
)"""
    domain = check_task(TaskSource("centred", Source(text=text)), "cpu", None, bool).domain
    assert (domain.families, domain.most_tokens) == (("thousands", "huge", "its constants"), 1027)


def test_each_key_of_a_table_is_tested_although_the_rows_launch_alike():
    keys = list(range(1024, 16384, 384))
    host = f"""
TABLE = {dict.fromkeys(keys, 128)}
def launch(tokens, width):
    return {{"TILE": TABLE.get(width, 64)}}
"""
    space, constants = space_of("rms_norm"), constants_in(Source(text=host))
    picks = pick_sizes(space, due_sizes("rms_norm", host, 0)[0], constants, 0)
    assert set(keys) <= {pick.sizes[1] for pick in picks if pick.rank < Rank.OPTIONAL}
