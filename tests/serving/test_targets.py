"""A plugin checks what it hooks."""

import json
import sys
from dataclasses import replace
from importlib import import_module

import pytest
from shapes import shapes_only

from farm.tasks import TaskSource
from farm.tasks.info import Place
from serving.package import write_package
from serving.plugin import targets

LIBRARY = """
class Norm:
    def __init__(self, eps): ...
    def forward(self, x): return x
def sort(ids, size): return ids
"""


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Installs a version of a library that stands for vLLM."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def release(source):
        (tmp_path / "engine.py").write_text(source)
        sys.modules.pop("engine", None)
        return import_module("engine")

    yield release
    sys.modules.pop("engine")


def test_hooks_of_one_function_each_get_what_they_replaced(release):
    engine = release(LIBRARY)
    for _ in range(2):
        targets.replace("engine:sort", lambda sort, *given: sort(*given) + 1, "ids size")
    assert engine.sort(5, 0) == 7


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("def sort", "def order", "no attribute 'sort'"), ("size)", "size, pad)", "ids size pad")],
)
def test_a_function_that_has_changed_is_named_and_left_alone(release, old, new, cause):
    before = dict(vars(engine := release(LIBRARY.replace(old, new))))
    with pytest.raises(targets.TargetChanged, match=f"cannot hook engine:sort in vLLM .*{cause}"):
        targets.replace("engine:sort", print, "ids size")
    assert vars(engine) == before


def test_a_plugin_refuses_a_layer_that_has_gained_an_option(release, tmp_path):
    release(LIBRARY)
    task_info = shapes_only(TaskSource("rms_norm"))
    task_info = replace(task_info, place=Place("engine:Norm", tensors=1))
    write_package(package := tmp_path / "older_plugin", task_info.reference, task_info)
    place = json.loads((package / "place.json").read_text())
    release(LIBRARY.replace("eps)", "eps, zero_centred)"))
    with pytest.raises(RuntimeError, match=r"cannot hook engine:Norm.*zero_centred"):
        import_module("older_plugin.layer").install(
            **{
                name: value
                for name, value in place.items()
                if name not in ("module", "builds_cuda")
            }
        )


@pytest.mark.parametrize(
    ("region", "hooks"),
    [
        ("rms_norm", {"layer", "models"}),
        ("fused_moe", {"vllm_hook", "moe"}),
        ("fp8_gemm", {"vllm_hook", "scaled_mm"}),
    ],
)
def test_a_plugin_holds_only_the_hooks_that_it_uses(tmp_path, region, hooks):
    task_info = shapes_only(TaskSource(region))
    write_package(tmp_path, task_info.reference, task_info)
    shared = {"__init__", "calls", "targets", "reference", "extension_builds"}
    assert {path.stem for path in tmp_path.glob("*.py")} == shared | hooks
