"""A region is one folder and a line in the registry, or one file. Both give the same thing."""

import json
import sys
from dataclasses import replace

import pytest
import torch
from harness import edited, outcome

import farm.regions
from farm.cli.regions import regions
from farm.host.hardware import Hardware
from farm.judge.job import Job
from farm.regions import REGIONS
from farm.schema.config_files import load_options
from farm.sources.source import Source
from farm.submit.submission import read_task
from farm.tasks import TaskSource
from farm.tasks.operands import Operand
from farm.tasks.reference import load_task
from farm.tasks.tensors import map_tensors, same_bits, tensors_in
from serving.package import write_package

REFERENCE = """
import torch

from farm.tasks.wide import wide


def reference(table, ids):
    return (wide(table[ids]) * 2).to(table.dtype)
"""
SPEC = '''"""run(table: bf16[R, C], ids: int64[T]) -> bf16[T, C]"""

import torch

from farm.regions.doubled_rows.reference import reference
from farm.tasks.operands import Operand
from farm.tasks.region import Region


def arguments(tokens, rows, columns, pattern="own"):
    ids = torch.randint(rows - 1, (tokens,))
    table = torch.randn(rows, columns).bfloat16()
    return [table, ids.fill_(rows - 1) if pattern == "last row" else ids]


REGION = Region(
    reference=reference,
    axes={"tokens": range(1, 2**31), "rows": range(2, 1025), "columns": (16, 32)},
    inputs={
        "table": Operand("bfloat16", "rows, columns"),
        "ids": Operand("int64", "tokens", values=(0, "rows - 1")),
    },
    outputs=[Operand("bfloat16", "tokens, columns")],
    arguments=arguments,
    patterns=["last row"],
    work=lambda table, ids: (len(ids) * table.shape[1], len(ids) * table[0].nbytes),
    timed={"cuda": (1024, 32), "cpu": (8, 16)},
    checked={"cuda": [(3, 5, 32)], "cpu": [(3, 5, 32)]},
)
'''
STARTER = """import torch
import triton
import triton.language as tl


@triton.jit
def kernel(table, ids, out, rows, tokens, COLUMNS: tl.constexpr):
    token = tl.program_id(0) * 256 + tl.arange(0, 256)[:, None]
    columns, inside = tl.arange(0, COLUMNS), token < tokens
    row = tl.load(ids + token, inside, 0)
    values = tl.load(table + row * COLUMNS + columns).to(tl.float32)
    tl.store(out + token * COLUMNS + columns, values * 2, inside)


def run(table, ids):
    out = table.new_empty(len(ids), table.shape[1])
    kernel[(triton.cdiv(len(ids), 256),)](table, ids, out, len(table), len(ids), table.shape[1])
    return out
"""
BASELINE = "def run(table, ids):\n    return table.index_select(0, ids) * 2\n"
HOOK = "from . import calls\n\n\ndef install():\n    print(calls.run)\n"
ONE_FILE = SPEC.replace(
    "from farm.regions.doubled_rows.reference import reference\n", REFERENCE
).replace("    patterns=", f"    baseline={BASELINE!r},\n    place={HOOK!r},\n    patterns=")


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions") / "doubled_rows"
    folder.mkdir()
    files = {"spec": SPEC, "reference": REFERENCE, "starter": STARTER}
    for name, text in (files | {"baseline": BASELINE, "vllm_hook": HOOK}).items():
        (folder / f"{name}.py").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(farm.regions, "__path__", [*farm.regions.__path__, str(folder.parent)])
        REGIONS.append(folder.name)
        yield folder.name
        REGIONS.remove(folder.name)


@pytest.fixture
def one_file(tmp_path):
    (path := tmp_path / "my_rows.py").write_text(ONE_FILE)
    return path


@pytest.fixture(params=["built_in", "one_file"])
def toy(request):
    return request.getfixturevalue(request.param)


def test_a_new_region_passes_its_starter_and_rejects_a_fault_in_its_own_pattern(bench, toy):
    record = bench.verify(STARTER, toy)
    assert outcome(record) == "passed", record.feedback
    assert "tokens=3 rows=5 columns=32" in record.l2.shapes
    wrong = bench.verify(STARTER.replace("+ row *", "+ tl.minimum(row, rows - 2) *"), toy)
    assert outcome(wrong) == "rejected L2 numerical"
    assert "the input family 'last row'" in wrong.feedback


def test_a_new_regions_work_baseline_and_hook_reach_the_levels(bench, toy, tmp_path):
    task_info = bench.task_info(task := read_task(toy))
    assert (task_info.cases[0].flops, task_info.cases[0].read_bytes) == (512 * 16, 512 * 32)
    on_a_gpu = replace(bench.device_context, hardware=Hardware("cuda", "H100", 1, "0"))
    kernel = Source(text=STARTER)
    job = Job("toy", kernel, "triton", task, task_info, load_options("rl"), on_a_gpu)
    assert job.source("baseline").text == BASELINE
    write_package(tmp_path / "plugin", kernel, task_info)
    module = json.loads((tmp_path / "plugin/place.json").read_text())["module"]
    assert (tmp_path / f"plugin/{module}.py").read_text() == HOOK


def test_a_registered_region_is_printed_with_its_contract_and_starter(built_in, capsys):
    regions(built_in)
    printed = capsys.readouterr().out
    assert printed.startswith("# run(table: bf16[R, C], ids: int64[T])")
    assert printed.endswith(STARTER)
    assert load_task(TaskSource(built_in)).starter == STARTER


def check_operands(region, shape, pattern="own"):
    arguments = region.draw(shape, "cpu", pattern)
    copies = map_tensors(torch.clone, arguments)
    outputs = tensors_in(region.reference(*copies))
    pairs = enumerate(zip(tensors_in(arguments), tensors_in(copies), strict=True))
    region.check_operands(shape, arguments, outputs, [n for n, p in pairs if not same_bits(*p)])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(3, 5, 32)", "(3, 5, 24)", "(3, 5, 24), which is no legal (tokens, rows, columns)"),
        ('{"tokens": range', '{"batch": range', "first axis must be 'tokens'"),
        ("    work=", "    # ", "needs flops_per_input or work"),
        ('"ids": Op', '"indices": Op', "follow the reference's parameters: table, ids"),
        ('"ids": Op', "# ", "declares 1 inputs, and has 2"),
        ('"rows, columns"', '"columns, rows"', "table is bfloat16[8, 16], not bfloat16[16, 8]"),
        ('[Operand("bfloat16"', '[Operand("float16"', "output 0 is bfloat16[512, 16], not float16"),
        ('"rows - 1"', '"rows - 3"', "ids has values outside 0 to 5"),
        ('"rows, columns"', '"rows, columns", in_place=True', "table has in_place=True"),
    ],
)
def test_a_region_that_is_not_as_it_declares_is_refused(bench, one_file, old, new, cause):
    record = bench.verify(STARTER, edited(one_file, old, new))
    assert record.verdict == "invalid_task"
    assert cause in record.feedback


@pytest.mark.parametrize("name", REGIONS)
def test_a_built_in_region_is_as_it_declares(name):
    region = load_task(TaskSource(name))
    assert region.inputs and region.outputs
    for shape in region.shapes("cpu", None)[-3:]:
        for pattern in ["own", *region.patterns]:
            check_operands(region, shape, pattern)


@pytest.mark.parametrize("name", REGIONS)
def test_a_built_in_region_is_data_and_text_that_need_no_farm(name, monkeypatch):
    region = load_task(TaskSource(name))
    data = region.axes, region.inputs, region.outputs, region.timed, region.checked
    assert eval(repr(data), {"Operand": Operand}) == data
    arguments = region.draw(region.shapes("cpu", None)[-1], "cpu")
    with torch.random.fork_rng([]):
        wanted = tensors_in(region.reference(*map_tensors(torch.clone, arguments)))
    for module in [module for module in sys.modules if module.partition(".")[0] == "farm"]:
        monkeypatch.setitem(sys.modules, module, None)
    exec(region.as_candidate().text, names := {})
    got = tensors_in(names["run"](*arguments))
    assert all(same_bits(*pair) for pair in zip(got, wanted, strict=True))
