"""A language is one file and its entry in the registry. This adds one to a copy of the farm."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, edited
from pydantic import ValidationError

from farm.runner.protocol import Compiled

LANGUAGE = '''"""Formulas that SymPy turns into kernels for the CPU."""

from farm.languages.base import Language
from farm.patching import Target
from farm.schema.errors import rejection
from farm.schema.results import Kernel

FORMULA = Language(
    name="formula",
    detect=lambda scan: "sympy" in scan.packages,
    package="sympy",
    hooks=(__name__,),
    always_hooked=False,
    targets_gpu=False,
    cpu_mode="cpu",
)
LAMBDIFY = Target("sympy", "lambdify")


def install(mode, arch, launches):
    import sympy

    shipped = LAMBDIFY.get()

    def lambdify(arguments, formula):
        if mode == "parse":
            return None
        launches.languages.add(FORMULA.name)
        function = shipped(arguments, sympy.sympify(formula), "math")

        def kernel(x, out):
            out.numpy()[:] = function(x.numpy())

        return launches.noting(kernel, [Kernel(name=formula)])

    LAMBDIFY.replace(lambdify)


def classify(error, text):
    import sympy

    return rejection("compile", text, "L1") if isinstance(error, sympy.SympifyError) else None
'''
TASK = """import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return 3 * x

def get_inputs():
    return [torch.randn(8, 16)]

def get_init_inputs():
    return []
"""
CANDIDATE = """import sympy
import torch

kernel = sympy.lambdify("x", "{formula}")

class ModelNew(torch.nn.Module):
    def forward(self, x):
        kernel(x, out := torch.empty_like(x))
        return out
"""
DRIVER = """import sys
from harness import Bench
from farm.host import hardware
from farm.sandbox.device_context import DeviceContextOwner

owner = DeviceContextOwner(hardware.this_cpu(), [])
try:
    bench = Bench(owner.device_context)
    for candidate in sys.argv[2:]:
        record = bench.verify(candidate, sys.argv[1])
        print(type(record).model_validate_json(record.model_dump_json()).model_dump_json())
finally:
    owner.close()
"""


def test_a_new_language_takes_candidates_through_the_levels(tmp_path):
    languages = shutil.copytree(ROOT / "farm", tmp_path / "farm") / "languages"
    (languages / "formula.py").write_text(LANGUAGE)
    registry = languages / "__init__.py"
    entry = "from farm.languages.formula import FORMULA\n_REGISTERED = (\n    TORCH,\n    FORMULA,"
    registry.write_text(edited(registry, "_REGISTERED = (\n    TORCH,", entry))

    candidates = [CANDIDATE.format(formula=formula) for formula in ("3*x", "2*x", "3*")]
    done = subprocess.run(
        [sys.executable, "-P", "-c", DRIVER, TASK, *candidates],
        env=os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT / 'tests'}:{ROOT / 'scripts'}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    right, wrong, unbuilt = records = list(map(json.loads, done.stdout.splitlines()))
    assert [record["dsl"] for record in records] == ["formula"] * 3
    assert right["verdict"] == "passed", right["feedback"]
    assert (right["l2"]["language"], right["l2"]["kernel"]["name"]) == ("formula", "3*x")
    assert (wrong["failed_level"], wrong["error_class"]) == ("L2", "numerical")
    assert (unbuilt["failed_level"], unbuilt["error_class"]) == ("L1", "compile")


def test_a_runner_cannot_claim_a_language_that_is_not_registered():
    with pytest.raises(ValidationError, match="the languages are torch, "):
        Compiled.model_validate_json('{"language": "formula"}')
