"""A built-in region's folder, read as text so that a client loads no torch.

spec.py       sets REGION, and its docstring is the contract
reference.py  defines `reference`, and imports only torch and `wide`
starter.py    a simple candidate that is right
baseline.py   vLLM's own kernel, written as a candidate (optional)
vllm_hook.py  defines `install`, which puts a kernel into vLLM (optional)
"""

import ast
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from farm.sources.source import tree_of

_IMPORT_OF_WIDE = "from farm.tasks.wide import wide\n"


class Contract(NamedTuple):
    signature: str
    terms: str
    reference: str


class RegionFolder:
    def __init__(self, name: str) -> None:
        self.package = f"farm.regions.{name}"
        self._files = files(self.package)

    @property
    def contract(self) -> Contract:
        docstring = ast.get_docstring(tree_of(self._read("spec.py"))) or ""
        signature, _, terms = docstring.partition("\n\n")
        body = tree_of(self._read("reference.py")).body
        code = [node for node in body if not isinstance(node, ast.Import | ast.ImportFrom)]
        return Contract(signature, terms, "\n\n".join(map(ast.unparse, code)))

    @property
    def reference(self) -> str:
        """As a candidate that stands alone, since an exported plugin runs without the farm."""
        wide = Path(__file__).with_name("wide.py").read_text("utf-8")
        return self._read("reference.py").replace(_IMPORT_OF_WIDE, wide) + "\n\nrun = reference\n"

    @property
    def starter(self) -> str:
        return self._read("starter.py")

    @property
    def baseline(self) -> str | None:
        return self._read_if_there("baseline.py")

    @property
    def vllm_hook(self) -> str | None:
        return self._read_if_there("vllm_hook.py")

    def _read(self, name: str) -> str:
        return (self._files / name).read_text("utf-8")

    def _read_if_there(self, name: str) -> str | None:
        return self._read(name) if (self._files / name).is_file() else None
